{{- if not (or .Values.shareWith .Values.secrets.tokens) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "delta-world.metadata" (list . "tokens") | nindent 2 }}
data:
  {{- range list "pool" "ray" }}
  {{ . }}: {{ include "delta-world.keptRandom" (list $ (include "delta-world.tokens" $) .) }}
  {{- end }}
{{- end }}
