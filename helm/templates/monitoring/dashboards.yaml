{{- range $path, $_ := .Files.Glob "files/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delta-world.metadata" (list $ "dashboard" (printf "dashboard-%s" (base $path | trimSuffix ".json"))) | nindent 2 }}
    {{- range $key, $value := $.Values.monitoring.dashboards.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
  {{- with $.Values.monitoring.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  delta-world-{{ base $path }}: {{ $.Files.Get $path | fromJson | toRawJson | quote }}
{{- end }}
