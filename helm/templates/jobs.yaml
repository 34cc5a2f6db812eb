{{- range $name, $command := include "delta-world.commands" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delta-world.metadata" (list $ "command" $command.ending) | nindent 2 }}
data:
  {{- toYaml $command.files | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "delta-world.metadata" (list $ "command" $command.ending) | nindent 2 }}
    delta-world/job: {{ quote $name }}
    delta-world/holds-gpu: {{ quote $command.holdsGpu }}
    {{- if $command.kind.poolless }}
    delta-world/needs-pool: "false"
    {{- end }}
  {{- with $command.after }}
  annotations:
    delta-world/after: {{ join " " . }}
  {{- end }}
spec:
  backoffLimit: {{ if $command.kind.resumes }}{{ $.Values.trainer.backoffLimit }}{{ else }}0{{ end }}
  podFailurePolicy:
    rules:
      {{- if $command.kind.resumes }}
      # Bad input, or a stop by the guard.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3]}
      {{- end }}
      {{- include "delta-world.ignoreDisruption" $ | nindent 6 }}
  template:
    {{- $command.pod | nindent 4 }}
{{- end }}
