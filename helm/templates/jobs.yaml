{{- range $name, $job := .Values.jobs }}
{{- if $job }}
{{- $command := first $job.args }}
{{- $diagnoses := eq $command "diagnose" }}
{{- $gpus := int ($job.gpus | default 0) }}
{{- $rowGpus := int $.Values.trainer.gpus }}
{{- $stem := include "delta-world.stem" $ }}

{{- $more := ternary (dict "kubernetes" (dict "job_template" "/etc/delta-world/row.yaml")) dict $diagnoses }}
{{- $settings := dict "root" $ "name" (printf "%s-%s" $.Release.Name $name) "gpus" (ternary $rowGpus $gpus $diagnoses) "placement" "colocated" "more" $more }}
{{- $files := dict "settings.yaml" (include "delta-world.settings" $settings) }}
{{- if $diagnoses }}
{{- $row := dict "root" $ "component" "command" "account" "trainer" "gpuNode" true "gpus" $rowGpus "resources" $.Values.trainer.resources "args" list }}
{{- $labels := include "delta-world.labels" (list $ "command") | fromYaml | merge (dict "delta-world/holds-gpu" (gt $rowGpus 0 | toString)) }}
{{- $spec := dict "backoffLimit" 0 "template" (include "delta-world.workerPod" $row | fromYaml) }}
{{- $_ := set $files "row.yaml" (toYaml (dict "apiVersion" "batch/v1" "kind" "Job" "metadata" (dict "labels" $labels) "spec" $spec)) }}
{{- end }}

{{- /* The release's settings come first, so that the command's own options win. */}}
{{- $args := list $command }}
{{- if has $command (list "train" "doctor" "diagnose") }}
{{- $args = append $args (printf "--preset=%s" $.Values.preset) }}
{{- end }}
{{- if has $command (list "train" "doctor" "diagnose" "solve" "play") }}
{{- $args = append $args "--config=/etc/delta-world/settings.yaml" }}
{{- end }}
{{- range rest $job.args }}
{{- $args = append $args (toString .) }}
{{- end }}

{{- $small := dict "requests" (dict "cpu" "100m" "memory" "1Gi") "limits" (dict "memory" "8Gi") }}
{{- $pod := dict
  "root" $ "component" "command" "account" (ternary "diagnose" "trainer" $diagnoses) "config" "unnamed" "args" $args
  "gpuNode" (or $gpus $diagnoses) "gpus" $gpus "resources" ($job.resources | default (ternary $.Values.trainer.resources $small (gt $gpus 0)))
}}
{{- $digest := cat (toJson $files) (include "delta-world.workerPod" $pod) ($job.attempt | default 1) | sha256sum | trunc 8 }}
{{- $ending := printf "%s-%s" $name $digest }}
{{- $_ := set $pod "config" (printf "%s-%s" $stem $ending) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delta-world.metadata" (list $ "command" $ending) | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "delta-world.metadata" (list $ "command" $ending) | nindent 2 }}
    delta-world/job: {{ quote $name }}
    delta-world/holds-gpu: {{ gt $gpus 0 | quote }}
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      {{- include "delta-world.ignoreDisruption" $ | nindent 6 }}
  template:
    {{- include "delta-world.workerPod" $pod | nindent 4 }}
{{- end }}
{{- end }}
