{{/*
The settings of a run or a command. Takes a dictionary: root, name, gpus, placement, `more` to lay on top, and `part`, which
is a command's `settings` in `commandKinds`.
*/}}
{{- define "delta-world.settings" -}}
{{- $values := .root.Values }}
{{- /* The waits allow for an image pull. The watchdog cuts them short when a pod is stuck. */}}
{{- $defaults := dict
  "guard" (dict "resume_hint" "The run's folder is kept.")
  "nemo" (dict "log_file" (printf "/runs/.logs/%s.log" .name) "join_timeout_s" 900)
  "workspace" (dict "patience_s" 600)
}}
{{- $own := dict
  "arm" $values.arm
  "seed" (int64 $values.seed)
  "sampler" (dict "eager" $values.sampler.eager)
  "nemo" (dict "placement" .placement "gpus" (max 1 .gpus))
  "workspace" (dict "url" (printf "kubernetes://%s/%s-pool" .root.Release.Namespace (include "delta-world.sharedStem" .root)))
  "kubernetes" (dict "events" true)
}}
{{- $settings := mergeOverwrite $defaults (deepCopy $values.settings) $own .more }}
{{- if not (kindIs "invalid" $values.steps) }}
{{- $settings = mergeOverwrite $settings (dict "train" (dict "steps" (int64 $values.steps))) }}
{{- end }}
{{- with append ($values.tasksets | default list) (include "delta-world.tasksetFolder" .root) | compact }}
{{- $_ := set $settings "tasksets" . }}
{{- end }}
{{- with $values.start }}
{{- $settings = mergeOverwrite $settings (dict "train" (dict "start" (ternary . (printf "/runs/%s" .) (hasPrefix "/" .)))) }}
{{- end }}
{{- if eq (toString .part) "site" }}
{{- $settings = pick $settings "workspace" "engine" "sampler" "nemo" "api" }}
{{- else if eq (toString .part) "teacher" }}
{{- /* Another arm, seed or rate leaves the teacher's Job as it is. */}}
{{- $families := pick ($settings.train | default dict) "families" }}
{{- $settings = set (pick $settings "tasksets" "workspace" "api" "teach" "warm_start" "agent") "train" $families }}
{{- else }}
{{- with include "delta-world.episodesFile" .root }}
{{- $settings = mergeOverwrite $settings (dict "warm_start" (dict "episodes" (list .))) }}
{{- end }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{- define "delta-world.runSettings" -}}
{{- $run := include "delta-world.run" . }}
{{- $sinks := dict "run_name" $run "prometheus_host" "0.0.0.0" "prometheus_port" 9770 }}
{{- if and (not .Values.trainer.gpus) .Values.monitoring.bundled }}
{{- /* Only a run on a CPU can be over before its first scrape. */}}
{{- $_ := set $sinks "prometheus_expected" true }}
{{- end }}
{{- $placement := ternary "colocated" "own_node" .Values.sampler.colocated }}
{{- $more := dict "sinks" $sinks "nemo" (dict "port" 6379) }}
{{- include "delta-world.settings" (dict "root" . "name" $run "gpus" .Values.trainer.gpus "placement" $placement "more" $more) }}
{{- end }}

{{/* Takes a list: the root, and the name of the Job, which is also that of its ConfigMap. */}}
{{- define "delta-world.trainerSpec" -}}
{{- $root := first . }}
{{- $trainer := $root.Values.trainer }}
{{- $upgrade := printf "helm upgrade %s ./helm -n %s --reuse-values --set trainer.attempt=%d" $root.Release.Name $root.Release.Namespace (add1 $trainer.attempt) }}
{{- $args := list
  (printf "--out=/runs/%s" (include "delta-world.run" $root))
  (printf "--preset=%s" $root.Values.preset)
  "--config=/etc/delta-world/settings.yaml"
  (printf "--wait-s=%d" (ternary 45 86400 (gt (int $trainer.gpus) 0)))
  (printf "--upgrade=%s" $upgrade)
  (printf "--fetch=%s" (include "delta-world.fetchCommand" $root))
-}}
backoffLimit: {{ $trainer.backoffLimit }}
podFailurePolicy:
  rules:
    # Bad input, or a stop by the guard.
    - action: FailJob
      onExitCodes: {operator: In, values: [2, 3]}
    # Another pod is ahead of this one.
    - action: Ignore
      onExitCodes: {operator: In, values: [75]}
    {{- include "delta-world.ignoreDisruption" . | nindent 4 }}
template:
  {{- include "delta-world.workerPod" (dict
    "root" $root "component" "trainer" "account" "trainer" "config" (last .) "gpuNode" true
    "gpus" $trainer.gpus "resources" $trainer.resources "after" (include "delta-world.trainerAwaits" $root | fromJsonArray)
    "command" (list "tini" "--" "python" "-P" "-m" "delta_world.cli.trainer_pod") "args" $args
  ) | nindent 2 }}
{{- end }}

{{/* The watchdog ends the sampler. Its own time limits are for when there is no watchdog. */}}
{{- define "delta-world.samplerSpec" -}}
{{- $head := printf "%s-trainer.%s.svc:6379" (include "delta-world.stem" .) .Release.Namespace }}
{{- $wait := int .Values.watchdog.startingSeconds -}}
backoffLimit: {{ .Values.trainer.backoffLimit }}
podFailurePolicy:
  rules:
    {{- include "delta-world.ignoreDisruption" . | nindent 4 }}
template:
  {{- include "delta-world.workerPod" (dict
    "root" . "component" "sampler" "gpuNode" true "gpus" .Values.trainer.gpus "resources" .Values.sampler.resources
    "args" (list "join" $head (printf "--gpus=%d" (int .Values.trainer.gpus)) (printf "--wait=%d" $wait) (printf "--rejoin=%d" $wait))
  ) | nindent 2 }}
{{- end }}

{{/*
A Job cannot be changed, so its name ends in a digest of all that it runs. An upgrade that changes any of it replaces the
Job, and one that does not leaves the Job alone: running, finished or stopped.
*/}}
{{- define "delta-world.runDigest" -}}
{{- $sampler := ternary "" (include "delta-world.samplerSpec" .) .Values.sampler.colocated }}
{{- cat (include "delta-world.runSettings" .) (include "delta-world.trainerSpec" (list . "unnamed")) $sampler | sha256sum | trunc 8 }}
{{- end }}

{{- define "delta-world.trainerJob" -}}
{{- include "delta-world.stem" . }}-trainer-{{ include "delta-world.runDigest" . }}
{{- end }}
