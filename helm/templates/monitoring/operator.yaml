{{- $operator := .Values.monitoring.operator }}
{{- if and $operator.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "delta-world.metadata" (list . "monitoring") | nindent 2 }}
    {{- range $key, $value := $operator.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [pool, trainer]}
  endpoints:
    - {port: http, interval: {{ .Values.monitoring.interval }}}
    - {port: metrics, interval: {{ .Values.monitoring.interval }}}
{{- end }}
{{- if and $operator.enabled (not .Values.shareWith) (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "delta-world.metadata" (list . "monitoring") | nindent 2 }}
    {{- range $key, $value := $operator.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
