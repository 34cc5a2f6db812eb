# The tiny model on the local engine, with no GPU. It fits one node with two cores and 12 GiB.
preset: cpu
image:
  trainer: delta-world-trainer-cpu
storage:
  size: 10Gi
trainer:
  gpus: 0
  resources:
    requests: {cpu: 400m, memory: 2Gi}
    limits: {memory: 6Gi}
  shmSize: 1Gi
  tolerations: []
sampler:
  colocated: true
pool:
  replicas: 2
  settings:
    heap_mb: 1536
    workers: 3
  resources:
    requests: {cpu: 250m, memory: 3Gi}
    limits: {memory: 5Gi}
  cache:
    size: 2Gi
monitoring:
  prometheus:
    size: 2Gi
