{{- define "delta-world.prometheusFiles" -}}
alerts.yaml: |
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
prometheus.yaml: |
  global:
    scrape_interval: {{ .Values.monitoring.interval }}
    evaluation_interval: {{ .Values.monitoring.interval }}
  rule_files: [alerts.yaml]
  scrape_configs:
    - job_name: delta-world
      kubernetes_sd_configs:
        - role: pod
          namespaces: {names: [{{ quote .Release.Namespace }}]}
          selectors:
            - role: pod
              label: app.kubernetes.io/name=delta-world,app.kubernetes.io/component in (pool,trainer)
      relabel_configs:
        - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
        - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
        - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
        - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
{{- end }}

{{- if and .Values.monitoring.bundled (not .Values.shareWith) }}
{{- $prometheus := .Values.monitoring.prometheus }}
{{- $name := printf "%s-prometheus" (include "delta-world.stem" .) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delta-world.metadata" (list . "prometheus") | nindent 2 }}
data:
  {{- include "delta-world.prometheusFiles" . | nindent 2 }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "delta-world.metadata" (list . "prometheus") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $prometheus.storageClassName }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: {storage: {{ $prometheus.size }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "delta-world.metadata" (list . "prometheus") | nindent 2 }}
spec:
  selector:
    {{- include "delta-world.selector" (list . "prometheus") | nindent 4 }}
  ports:
    - {name: http, port: 9090}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "delta-world.metadata" (list . "prometheus") | nindent 2 }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "delta-world.selector" (list . "prometheus") | nindent 6 }}
  template:
    metadata:
      {{- include "delta-world.podMetadata" (list . "prometheus") | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "delta-world.podBasics" . | nindent 6 }}
      {{- include "delta-world.placement" .Values.pool | nindent 6 }}
      containers:
        - name: prometheus
          image: {{ $prometheus.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --config.file=/etc/delta-world/prometheus.yaml
            - --storage.tsdb.path=/data/prometheus
            - --storage.tsdb.retention.time={{ $prometheus.retention }}
          env:
            # So that a change of the files restarts the pod.
            - {name: CONFIG_DIGEST, value: {{ include "delta-world.prometheusFiles" . | sha256sum | quote }}}
          ports:
            - {name: http, containerPort: 9090}
          {{- include "delta-world.containerSecurity" true | nindent 10 }}
          resources:
            {{- toYaml $prometheus.resources | nindent 12 }}
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/delta-world, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: data
          persistentVolumeClaim: {claimName: {{ $name }}}
{{- end }}
