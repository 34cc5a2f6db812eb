{{/* What every pod's spec has. A Service's variables could be taken for settings, as vLLM takes VLLM_PORT. */}}
{{- define "delta-world.podBasics" -}}
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes `pool` or `trainer` from the values. */}}
{{- define "delta-world.placement" -}}
{{- pick . "nodeSelector" "tolerations" "priorityClassName" | toYaml }}
{{- end }}

{{/* The metadata of a pod that needs no GPU node. Takes a list: the root, and a component. */}}
{{- define "delta-world.podMetadata" -}}
labels:
  {{- include "delta-world.labels" . | nindent 2 }}
{{- with (first .).Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes whether the root file system is read-only. */}}
{{- define "delta-world.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: {{ . }}
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a list: the variable, the Secret and its key. */}}
{{- define "delta-world.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}
{{- end }}

{{/* The variables by which a pod knows its Job. */}}
{{- define "delta-world.jobIdentity" -}}
- {name: DELTA_WORLD_NAMESPACE, value: {{ quote .Release.Namespace }}}
{{- range $name, $label := dict "DELTA_WORLD_JOB" "job-name" "DELTA_WORLD_JOB_UID" "controller-uid" }}
- name: {{ $name }}
  valueFrom:
    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/{{ $label }}']"}
{{- end }}
{{- end }}

{{/* A Secret's key, made at random once and then kept. Takes a list: the root, the Secret and the key. */}}
{{- define "delta-world.keptRandom" -}}
{{- $found := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) -}}
{{- dig "data" (last .) (randAlphaNum 32 | b64enc) $found | quote -}}
{{- end }}

{{/*
The template of a pod of the trainer's image. Takes a dictionary:
  root, component, gpus, resources, args
  command   what runs in place of `delta-world`
  account   the ending of its service account's name. Without one it is a sampler: no volume, no keys, no API.
  config    the ConfigMap to mount
  gpuNode   whether it belongs on a GPU node
  keys      the variables of the APIs that it calls, each with its Secret
  after     the Jobs that must complete first
*/}}
{{- define "delta-world.workerPod" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $volume := include "delta-world.claim" $root | sha256sum | trunc 16 }}
{{- $together := and .account (eq $values.storage.accessMode "ReadWriteOnce") -}}
metadata:
  labels:
    {{- include "delta-world.labels" (list $root .component) | nindent 4 }}
    {{- if .account }}
    delta-world/volume: {{ quote $volume }}
    {{- end }}
  annotations:
    {{- $undisturbed := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "karpenter.sh/do-not-disrupt" "true" }}
    {{- merge (deepCopy $values.podAnnotations) $undisturbed | toYaml | nindent 4 }}
spec:
  restartPolicy: Never
  {{- include "delta-world.podBasics" $root | nindent 2 }}
  {{- if .account }}
  serviceAccountName: {{ include "delta-world.stem" $root }}-{{ .account }}
  {{- else }}
  automountServiceAccountToken: false
  {{- end }}
  {{- if .gpuNode }}
  {{- include "delta-world.placement" $values.trainer | nindent 2 }}
  {{- with $values.trainer.runtimeClassName }}
  runtimeClassName: {{ . }}
  {{- end }}
  {{- else }}
  {{- /* It may have to join a trainer on its node, for the volume. */}}
  {{- toYaml (dict "tolerations" (concat $values.trainer.tolerations $values.pool.tolerations)) | nindent 2 }}
  {{- end }}
  affinity:
    {{- if and .gpuNode $values.trainer.nodeAffinity }}
    nodeAffinity:
      {{- toYaml $values.trainer.nodeAffinity | nindent 6 }}
    {{- else if and .gpuNode $values.trainer.gpus }}
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: nvidia.com/gpu.product, operator: In, values: [NVIDIA-H200, NVIDIA-H200-NVL]}
    {{- end }}
    {{- if $together }}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {delta-world/volume: {{ quote $volume }}}
    {{- else }}
    podAffinity: {}
    {{- end }}
  {{- with .after }}
  initContainers:
    - name: after
      image: {{ include "delta-world.image" (list $root "workspace") }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [tini, --, python, -m, delta_world.cluster.after]
      args: {{ toJson . }}
      env:
        {{- include "delta-world.jobIdentity" $root | nindent 8 }}
      {{- include "delta-world.containerSecurity" true | nindent 6 }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: {cpu: 10m, memory: 192Mi}
        limits: {memory: 512Mi}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ include "delta-world.image" (list $root "trainer") }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- with .command }}
      command: {{ toJson . }}
      {{- end }}
      args:
        {{- toYaml .args | nindent 8 }}
      {{- /* NeMo RL's workers patch their own packages as they start. */}}
      {{- include "delta-world.containerSecurity" false | nindent 6 }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- $resources := deepCopy .resources }}
      {{- if .gpus }}
      {{- $resources = mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" .gpus)) }}
      {{- end }}
      resources:
        {{- toYaml $resources | nindent 8 }}
      env:
        - {name: PYTHONUNBUFFERED, value: "1"}
        - {name: RAY_AUTH_MODE, value: token}
        {{- include "delta-world.fromSecret" (list "RAY_AUTH_TOKEN" (include "delta-world.tokens" $root) "ray") | nindent 8 }}
        {{- if not .gpus }}
        {{- /* NVIDIA's images would otherwise see every GPU of the node. */}}
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
        {{- end }}
        {{- if .account }}
        - {name: HF_HOME, value: /runs/.huggingface}
        - {name: HF_HUB_DISABLE_PROGRESS_BARS, value: "1"}
        - {name: TRANSFORMERS_VERBOSITY, value: error}
        {{- include "delta-world.jobIdentity" $root | nindent 8 }}
        {{- include "delta-world.fromSecret" (list "DELTA_WORLD_TOKEN" (include "delta-world.tokens" $root) "pool") | nindent 8 }}
        {{- range $name, $secret := merge (dict "HF_TOKEN" $values.secrets.huggingFace "WANDB_API_KEY" $values.secrets.wandb) (.keys | default dict) }}
        {{- if $secret }}
        {{- include "delta-world.fromSecret" (list $name $secret $name) | nindent 8 }}
        {{- end }}
        {{- end }}
        {{- end }}
        {{- with $values.trainer.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if .account }}
      {{- with $values.secrets.teacher }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      workingDir: /runs
      {{- end }}
      {{- if eq .component "trainer" }}
      ports:
        - {name: metrics, containerPort: 9770}
      {{- end }}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
        - {name: tmp, mountPath: /tmp}
        - {name: runs, mountPath: /runs}
        {{- if .config }}
        - {name: config, mountPath: /etc/delta-world, readOnly: true}
        {{- end }}
        {{- if and .account $values.tasksetVolume }}
        {{- include "delta-world.tasksetMount" . | nindent 8 }}
        {{- end }}
        {{- with $values.trainer.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ $values.trainer.shmSize }}}
    - name: tmp
      emptyDir: {}
    - name: runs
    {{- if .account }}
      persistentVolumeClaim: {claimName: {{ include "delta-world.claim" $root }}}
    {{- else }}
      {{- /* The sampler's workers get the trainer's environment, and may write where its paths point. */}}
      emptyDir: {}
    {{- end }}
    {{- with .config }}
    - name: config
      configMap: {name: {{ . }}}
    {{- end }}
    {{- if and .account $values.tasksetVolume }}
    {{- include "delta-world.tasksetVolume" $values.tasksetVolume | nindent 4 }}
    {{- end }}
    {{- with $values.trainer.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* A rule of a Job's failure policy: a pod that was evicted, preempted or deleted has not failed. */}}
{{- define "delta-world.ignoreDisruption" -}}
- action: Ignore
  onPodConditions: [{type: DisruptionTarget}]
- action: Ignore
  onExitCodes: {operator: In, values: [143]}
{{- end }}
