"""Life in a Kubernetes cluster: the pool's endpoints, Events, Jobs, and the watchdog that frees idle GPUs."""
