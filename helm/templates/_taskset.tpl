{{/* The folder of the user's task set in a pod. Nothing, if there is none. */}}
{{- define "delta-world.tasksetFolder" -}}
{{- with .Values.tasksetVolume }}
{{- printf "/taskset/%s" (.folder | default "") | clean }}
{{- end }}
{{- end }}

{{/* The whole volume is mounted, so that a task may name tables outside its folder. */}}
{{- define "delta-world.tasksetMount" -}}
- {name: taskset, mountPath: /taskset, readOnly: true}
{{- end }}

{{/* Takes `tasksetVolume`. */}}
{{- define "delta-world.tasksetVolume" -}}
{{- $source := dict }}
{{- range $key, $value := omit . "folder" }}
{{- if $value }}{{ $_ := set $source $key $value }}{{ end }}
{{- end }}
{{- if ne (len $source) 1 }}
{{- fail "tasksetVolume takes either `claim` or one volume source, such as `configMap`, and may have a `folder`." }}
{{- end }}
{{- if and .folder (or .configMap .secret .projected) }}
{{- /* Its folders are links whose targets differ from pod to pod, and a run keeps its task set's real path. */}}
{{- fail "tasksetVolume.folder cannot be used with a ConfigMap or a Secret. Put the tasks at its root." }}
{{- end }}
{{- with .claim }}
{{- $source = dict "persistentVolumeClaim" (dict "claimName" . "readOnly" true) }}
{{- end }}
{{- toYaml (list (set $source "name" "taskset")) }}
{{- end }}
