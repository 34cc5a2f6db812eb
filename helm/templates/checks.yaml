{{- /* What the schema cannot say. */}}
{{- $engine := dig "engine" "name" (ternary "nemo" "local" (eq .Values.preset "h200")) .Values.settings }}
{{- if and .Values.trainer.enabled (not .Values.sampler.colocated) (or (ne $engine "nemo") (not .Values.trainer.gpus)) }}
{{- fail "A sampler pod of its own needs the nemo engine and GPUs. Set sampler.colocated=true, or use -f helm/values-cpu.yaml." }}
{{- end }}
{{- if and (include "delta-world.episodesFile" .) (.Values.settings.warm_start | default dict).episodes }}
{{- fail "Give either `teacher` or settings.warm_start.episodes." }}
{{- end }}
{{- /* Without a cluster, as under `helm template`, every lookup is empty. */}}
{{- $connected := lookup "v1" "ServiceAccount" .Release.Namespace "default" }}
{{- range include "delta-world.commands" . | fromJson }}
{{- range $variable, $name := .keys }}
{{- if and $name $connected (not (contains $name (toJson $.Values.extraObjects))) }}
{{- if not (dig "data" $variable "" (lookup "v1" "Secret" $.Release.Namespace $name)) }}
{{- fail (printf "The namespace %s has no Secret %s that holds %s. Make it: kubectl create secret generic %s -n %s --from-literal=%s=..." $.Release.Namespace $name $variable $name $.Release.Namespace $variable) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq .Values.shareWith .Release.Name }}
{{- fail "shareWith names another release, not this one." }}
{{- end }}
{{- if and .Values.shareWith .Release.IsInstall $connected }}
{{- $pool := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-pool" (include "delta-world.sharedStem" .)) }}
{{- if not $pool }}
{{- fail (printf "shareWith names %s, but no release of that name has a pool in the namespace %s." .Values.shareWith .Release.Namespace) }}
{{- end }}
{{- end }}
