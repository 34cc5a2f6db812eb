# A chart should not own its namespace: `helm uninstall` would take the run folders with it.
apiVersion: v1
kind: Namespace
metadata:
  name: delta-world
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted
---
# Room for two default runs at once, or four with the sampler on the trainer's GPU.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: delta-world
  namespace: delta-world
spec:
  hard:
    requests.nvidia.com/gpu: "4"
    requests.cpu: "96"
    requests.memory: 640Gi
    requests.storage: 2Ti
