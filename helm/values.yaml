# -- The algorithm: `grpo`, `grpo-kl`, or `echo-λ` such as `echo-0.02`.
arm: grpo
# -- Runs with the same seed share an SFT checkpoint, and with `train.task_sampling: uniform` their prompts.
seed: 42
# -- Training steps in all. The default is the preset's.
steps: null
# -- The preset that `settings` overrides.
preset: h200
# -- The task sets, as in `--set tasksets={study}`. The default is the preset's: `study` and `operations` on a GPU. A run that is resumed keeps its own.
tasksets: []
# -- [Your own task set](../docs/deployment.md#your-own-tasks): a `claim`, or any volume source such as `configMap`, and its `folder` there if that is not the root. The run then has this set, and only those others that `tasksets` names.
tasksetVolume: {}
# -- The SFT checkpoint: a run's name, or a model folder on the volume. By default, one made with the same recipe is reused, or else a new one is made.
start: ""
# -- Who writes the SFT data: `solver`, `anthropic:MODEL` or `openai:MODEL`. A model's cap, prices and server are in `settings.api`.
teacher: solver
# -- Added to the name of the run folder, which is `RELEASE-ARM-seedN`, to start afresh.
runSuffix: ""
# -- Any other setting of `delta-world train`, as in `--set settings.train.learning_rate=2e-6`. A run stops at `settings.cost.max_dollars`, which is 100 by default.
settings: {}
# -- Another release in this namespace, whose pool, volume, SFT checkpoints and Prometheus this one uses.
shareWith: ""

image:
  # -- Where `docker/build` pushed the images. The default is for images that are already on the nodes.
  registry: localhost
  # -- The default is the chart's version.
  tag: ""
  # -- For our own images and the monitoring's.
  pullPolicy: IfNotPresent
  # -- The image of the pool, `helm test` and the small helpers.
  workspace: delta-world-workspace
  # -- The image of the trainer, the sampler and `jobs`.
  trainer: delta-world-trainer
# -- For every pod, as in `[{name: my-registry}]`.
imagePullSecrets: []

secrets:
  # -- A Secret with the key `HF_TOKEN`, for the trainer and `jobs`.
  huggingFace: ""
  # -- A Secret with the key `WANDB_API_KEY`. Turn W&B on with `settings.sinks.wandb=online`.
  wandb: ""
  # -- A Secret with the key `ANTHROPIC_API_KEY`, for only those Jobs that name an `anthropic:` model.
  anthropic: ""
  # -- A Secret with the key `OPENAI_API_KEY`, for only those Jobs that name an `openai:` model.
  openai: ""
  # -- A Secret whose keys all become environment variables of the trainer and `jobs`. The two above reach fewer pods.
  teacher: ""
  # -- A Secret with the keys `pool` and `ray`, in place of the random tokens that the chart makes. Needed with `helm template`.
  tokens: ""

storage:
  # -- A claim of yours for the run folders, in place of the chart's.
  existingClaim: ""
  # -- The size of the volume for run folders and downloaded models. It outlives `helm uninstall`.
  size: 750Gi
  # -- The default is the cluster's.
  storageClassName: ""
  # -- With `ReadWriteOnce`, all trainers that share the volume are kept on one node. `ReadWriteMany` frees them.
  accessMode: ReadWriteOnce

trainer:
  # -- With `false`, the release has only the pool, monitoring and `jobs`.
  enabled: true
  # -- Raise it to resume a run, or its teacher, that has stopped or failed.
  attempt: 1
  # -- GPUs of the trainer's pod, and as many again for a sampler's.
  gpus: 1
  # -- Crashes that are resumed before the Job fails. Evictions do not count.
  backoffLimit: 2
  # -- Requests and limits other than GPUs. `/dev/shm` counts as memory.
  resources:
    requests: {cpu: "8", memory: 128Gi}
    limits: {memory: 192Gi}
  # -- The most that `/dev/shm` may hold, in the sampler too.
  shmSize: 64Gi
  # -- For the trainer, the sampler and `jobs`, as are the next two.
  extraEnv: []
  # -- More volumes.
  extraVolumes: []
  # -- Where they are mounted.
  extraVolumeMounts: []
  # -- For every GPU pod, as are the next four. Set it to insist on an H200, which is otherwise only preferred.
  nodeSelector: {}
  # -- Replaces the preference for H200 nodes.
  nodeAffinity: {}
  # -- The default tolerates the usual taint of GPU nodes.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # -- Such as `nvidia`.
  runtimeClassName: ""
  # -- A PriorityClass.
  priorityClassName: ""

sampler:
  # -- Sample on the trainer's GPU, and not in a pod of its own.
  colocated: false
  # -- Run vLLM without CUDA graphs, which can corrupt a Mamba model's rollouts. Turn it off only after a clean `diagnose`.
  eager: true
  # -- Requests and limits other than GPUs.
  resources:
    requests: {cpu: "4", memory: 32Gi}
    limits: {memory: 96Gi}

pool:
  # -- The number of workspace services, each with its own Spark server.
  replicas: 4
  # -- The `workspace` settings of each. On a node that cannot sandbox Python, episodes have no `run_python`; with `require_confinement: true` the server does not start there.
  settings:
    heap_mb: 4096
    workers: 6
  # -- Memory should be the heap plus 3 GiB.
  resources:
    requests: {cpu: "4", memory: 7Gi}
    limits: {memory: 10Gi}
  cache:
    # -- Keep each server's cache on a claim, which `helm uninstall` deletes. Otherwise it lasts as long as the pod.
    persistent: true
    # -- For the call cache and the tables of open episodes.
    size: 10Gi
    # -- The default is the cluster's.
    storageClassName: ""
  # -- Servers that a drain may take at once.
  maxUnavailable: 1
  # -- For the pool, `helm test` and the bundled monitoring, as are the next two.
  nodeSelector: {}
  # -- Taints to tolerate.
  tolerations: []
  # -- A PriorityClass.
  priorityClassName: ""
  # -- For the servers alone, which run the agent's code. Such as `gvisor`. Under a runtime without Landlock, episodes have no `run_python`.
  runtimeClassName: ""

watchdog:
  # -- How long a GPU is held for a pod that cannot be scheduled, cannot pull its image or keeps crashing.
  stuckSeconds: 180
  # -- How long a GPU is held for a pod that is only slow, as it is while it pulls NeMo RL's image.
  startingSeconds: 1800

# -- `delta-world` commands to run as Jobs among the run folders, by name. Each has `args`, and may have `after`, `gpus`, `resources` and `attempt`.
jobs: {}

monitoring:
  # -- Install a Prometheus and a Grafana that watch every release in the namespace.
  bundled: false
  # -- How often Prometheus scrapes.
  interval: 5s
  dashboards:
    # -- What Grafana's sidecar looks for.
    labels:
      grafana_dashboard: "1"
    # -- Such as `grafana_folder`.
    annotations: {}
  operator:
    # -- Make a ServiceMonitor and a PrometheusRule, if the cluster has the Prometheus operator.
    enabled: true
    # -- What the operator's Prometheus selects them by, such as `release: kube-prometheus-stack`.
    labels: {}
  prometheus:
    # -- The bundled Prometheus.
    image: docker.io/prom/prometheus:v3.5.0
    # -- How long it keeps data.
    retention: 90d
    # -- The size of its volume, which outlives `helm uninstall`.
    size: 20Gi
    # -- The default is the cluster's.
    storageClassName: ""
    # -- Its requests and limits.
    resources:
      requests: {cpu: 100m, memory: 512Mi}
      limits: {memory: 2Gi}
  grafana:
    # -- Whether `bundled` includes Grafana.
    enabled: true
    # -- The bundled Grafana.
    image: docker.io/grafana/grafana:12.1.0
    # -- Its requests and limits.
    resources:
      requests: {cpu: 50m, memory: 256Mi}
      limits: {memory: 1Gi}

networkPolicy:
  # -- Close the pool, the sampler and the trainer to other pods, and let the pool reach nothing.
  enabled: true
  # -- A Prometheus of yours, as peers of a NetworkPolicy. The bundled one is always admitted.
  prometheus:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}

# -- For every pod.
podAnnotations: {}
# -- For every pod. It meets the `restricted` level.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
# -- More manifests, which may hold templates.
extraObjects: []
