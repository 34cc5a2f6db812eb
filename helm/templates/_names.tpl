{{/* The stem of a release's names, given the release's own. It leaves room for the longest ending, a Job's. */}}
{{- define "delta-world.stemOf" -}}
{{- $stem := ternary . (printf "%s-delta-world" .) (contains "delta-world" .) | replace "." "-" -}}
{{- if gt (len $stem) 32 -}}
{{- printf "%s-%s" (trunc 25 $stem | trimSuffix "-") (sha256sum . | trunc 6) -}}
{{- else -}}
{{- $stem -}}
{{- end -}}
{{- end }}

{{- define "delta-world.stem" -}}
{{- include "delta-world.stemOf" .Release.Name -}}
{{- end }}

{{/* The release that owns the pool, the tokens, the volume and the bundled monitoring. */}}
{{- define "delta-world.owner" -}}
{{- .Values.shareWith | default .Release.Name -}}
{{- end }}

{{- define "delta-world.sharedStem" -}}
{{- include "delta-world.stemOf" (include "delta-world.owner" .) -}}
{{- end }}

{{- define "delta-world.claim" -}}
{{- .Values.storage.existingClaim | default (printf "%s-runs" (include "delta-world.sharedStem" .)) -}}
{{- end }}

{{- define "delta-world.tokens" -}}
{{- .Values.secrets.tokens | default (printf "%s-tokens" (include "delta-world.sharedStem" .)) -}}
{{- end }}

{{/* The run folder. No two releases, arms or seeds have the same one. */}}
{{- define "delta-world.run" -}}
{{- .Release.Name }}-{{ .Values.arm }}-seed{{ int64 .Values.seed }}{{ with .Values.runSuffix }}-{{ . }}{{ end -}}
{{- end }}

{{/* Takes a list: the root, and `workspace` or `trainer`. */}}
{{- define "delta-world.image" -}}
{{- $ := first . -}}
{{- $name := list (trimSuffix "/" $.Values.image.registry) (get $.Values.image (last .)) | compact | join "/" -}}
{{- $name }}:{{ $.Values.image.tag | default $.Chart.AppVersion -}}
{{- end }}

{{/* Takes a list: the root, and a component. So does `labels`. */}}
{{- define "delta-world.selector" -}}
app.kubernetes.io/name: delta-world
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "delta-world.labels" -}}
{{- $ := first . -}}
{{ include "delta-world.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* Takes a list: the root, a component, and the ending of the name if that is not the component. */}}
{{- define "delta-world.metadata" -}}
{{- $ := first . -}}
name: {{ include "delta-world.stem" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace }}
labels:
  {{- include "delta-world.labels" (slice . 0 2) | nindent 2 }}
{{- end }}

{{- define "delta-world.fetchCommand" -}}
k8s/fetch -n {{ .Release.Namespace }} {{ include "delta-world.claim" . }} {{ include "delta-world.run" . }}
{{- if .Values.storage.existingClaim }} --image {{ include "delta-world.image" (list . "workspace") }}{{ end -}}
{{- end }}
