"""The checks before a run (`doctor`), and the search for a sampler setting that corrupts rollouts (`diagnose`)."""
