{{- $endpoints := dict "apiGroups" (list "discovery.k8s.io") "resources" (list "endpointslices") "verbs" (list "list") }}
{{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create") }}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list") }}
{{- $logs := dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get") }}
{{- $jobs := dict "apiGroups" (list "batch") "resources" (list "jobs") }}

{{- $accounts := dict "trainer" (list $endpoints $events) }}
{{- $awaited := ternary (include "delta-world.trainerAwaits" . | fromJsonArray) list .Values.trainer.enabled }}
{{- range include "delta-world.commands" . | fromJson }}
{{- $awaited = concat $awaited .after }}
{{- if .diagnoses }}
{{- $_ := set $accounts "diagnose" (list $endpoints $events $pods $logs (merge (dict "verbs" (list "create" "get" "delete")) $jobs)) }}
{{- end }}
{{- end }}
{{- with $awaited }}
{{- $_ := set $accounts "trainer" (append $accounts.trainer (merge (dict "verbs" (list "get") "resourceNames" (uniq .)) $jobs)) }}
{{- end }}
{{- if include "delta-world.needsWatchdog" . }}
{{- $_ := set $accounts "watchdog" (list $events $pods (merge (dict "verbs" (list "list" "patch")) $jobs)) }}
{{- end }}
{{- if and .Values.monitoring.bundled (not .Values.shareWith) }}
{{- $_ := set $accounts "prometheus" (list (merge (dict "verbs" (list "list" "watch")) $pods)) }}
{{- end }}

{{- range $name, $rules := $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "delta-world.metadata" (list $ $name) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "delta-world.metadata" (list $ $name) | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "delta-world.metadata" (list $ $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "delta-world.stem" $ }}-{{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "delta-world.stem" $ }}-{{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
