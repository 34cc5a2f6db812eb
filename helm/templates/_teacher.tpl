{{/* Where the teacher's Job writes. Nothing, if there is no such Job: the solver needs none, nor does a given SFT checkpoint. */}}
{{- define "delta-world.episodesFile" -}}
{{- $teacher := .Values.teacher | default "solver" }}
{{- if and (ne $teacher "solver") (not .Values.start) -}}
/runs/episodes/{{ regexReplaceAll "[^A-Za-z0-9._]+" $teacher "-" }}.jsonl
{{- end }}
{{- end }}

{{/* The Jobs that the trainer waits for, as a JSON list. */}}
{{- define "delta-world.trainerAwaits" -}}
{{- include "delta-world.awaited" (list . (ternary list (list "teacher") (empty (include "delta-world.episodesFile" .))) "") }}
{{- end }}

{{/*
The APIs that a command's arguments name, as JSON: each key's variable, with the Secret that holds it or "". Fails if a key or a
cap is missing. Takes a list: the root, what to call the command, and its arguments.
*/}}
{{- define "delta-world.apiKeys" -}}
{{- $values := (first .).Values }}
{{- $who := index . 1 }}
{{- $args := toJson (last .) }}
{{- $given := dict }}
{{- range list "base_url" "max_dollars" "input_price" "output_price" }}
{{- $value := get ($values.settings.api | default dict) . | toJson | trimAll "\"" }}
{{- with regexFind (printf "api\\.%s=[^\"]*" .) $args }}
{{- $value = regexReplaceAll "^[^=]*=" . "" }}
{{- end }}
{{- $_ := set $given . (not (has $value (list "" "null" "~"))) }}
{{- end }}
{{- $keys := dict }}
{{- range $provider, $variable := dict "anthropic" "ANTHROPIC_API_KEY" "openai" "OPENAI_API_KEY" }}
{{- if regexMatch (printf "[\"=]%s:" $provider) $args }}
{{- $secret := get $values.secrets $provider }}
{{- $_ := set $keys $variable $secret }}
{{- $otherwise := or $values.secrets.teacher (contains $variable (toJson $values.trainer.extraEnv)) }}
{{- if not (or $secret $otherwise (and (eq $provider "openai") $given.base_url)) }}
{{- fail (printf "%s needs a key. Put %s in a Secret, and name that in secrets.%s." $who $variable $provider) }}
{{- end }}
{{- if not (or $given.max_dollars $given.base_url) }}
{{- fail (printf "%s calls a paid API with nobody watching. Set settings.api.max_dollars, with settings.api.input_price and settings.api.output_price in dollars a million tokens." $who) }}
{{- end }}
{{- if and $given.max_dollars (not (and $given.input_price $given.output_price)) }}
{{- fail "settings.api.max_dollars needs settings.api.input_price and settings.api.output_price, in dollars a million tokens." }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $keys }}
{{- end }}
