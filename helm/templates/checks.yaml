{{- /* What the schema cannot say. */}}
{{- $engine := dig "engine" "name" (ternary "nemo" "local" (eq .Values.preset "h200")) .Values.settings }}
{{- if and .Values.trainer.enabled (not .Values.sampler.colocated) (or (ne $engine "nemo") (not .Values.trainer.gpus)) }}
{{- fail "A sampler pod of its own needs the nemo engine and GPUs. Set sampler.colocated=true, or use -f helm/values-cpu.yaml." }}
{{- end }}
{{- if eq .Values.shareWith .Release.Name }}
{{- fail "shareWith names another release, not this one." }}
{{- end }}
{{- if and .Values.shareWith .Release.IsInstall (lookup "v1" "ServiceAccount" .Release.Namespace "default") }}
{{- $pool := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-pool" (include "delta-world.sharedStem" .)) }}
{{- if not $pool }}
{{- fail (printf "shareWith names %s, but no release of that name has a pool in the namespace %s." .Values.shareWith .Release.Namespace) }}
{{- end }}
{{- end }}
