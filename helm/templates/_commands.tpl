{{/*
What each command is given. One that is not here gets its own arguments and nothing more.
  settings  `recipe` is all of the release's. `site` is only where and how to run, for commands that read a run's own recipe.
  preset    it takes --preset
  s0        it may make an SFT checkpoint, and so needs the teacher's episodes
  model     it opens a model, and so takes the trainer's GPUs and resources
  resumes   it is started again after a crash, and goes on where it was
  poolless  it plays no episode
*/}}
{{- define "delta-world.commandKinds" -}}
train: {settings: recipe, preset: true, s0: true}
diagnose: {settings: recipe, preset: true, s0: true}
doctor: {settings: recipe, preset: true}
solve: {settings: recipe, preset: true}
play: {settings: recipe}
teach: {settings: teacher, preset: true, resumes: true}
sft: {settings: recipe, preset: true, s0: true, model: true, resumes: true, poolless: true}
pilot: {settings: recipe, preset: true, s0: true, model: true, resumes: true}
study: {settings: recipe, preset: true, s0: true, model: true, resumes: true}
eval: {settings: site, model: true, resumes: true}
audit: {settings: site}
export: {poolless: true}
{{- end }}

{{/* `jobs` as JSON, less those that an upgrade has set to null, and with the teacher's. */}}
{{- define "delta-world.givenCommands" -}}
{{- $jobs := dict }}
{{- range $name, $job := .Values.jobs }}
{{- if $job }}{{ $_ := set $jobs $name $job }}{{ end }}
{{- end }}
{{- with include "delta-world.episodesFile" . }}
{{- if $jobs.teacher }}
{{- fail "jobs.teacher is the chart's own Job when `teacher` is set. Give yours another name." }}
{{- end }}
{{- $_ := set $jobs "teacher" (dict "args" (list "teach" (printf "--out=%s" .)) "attempt" $.Values.trainer.attempt) }}
{{- end }}
{{- toJson $jobs }}
{{- end }}

{{/* Every command as JSON, by name: see `command`. */}}
{{- define "delta-world.commands" -}}
{{- $commands := dict }}
{{- range $name, $_ := include "delta-world.givenCommands" . | fromJson }}
{{- $_ := set $commands $name (include "delta-world.command" (list $ $name) | fromJson) }}
{{- end }}
{{- toJson $commands }}
{{- end }}

{{/*
The names of the Jobs to wait for, as a JSON list. Takes a list: the root, what `after` names, and the commands that led here.
They hold digests, so a Job that is replaced takes those that wait for it along.
*/}}
{{- define "delta-world.awaited" -}}
{{- $root := first . }}
{{- $waiting := slice . 2 }}
{{- $jobs := include "delta-world.givenCommands" $root | fromJson }}
{{- $names := list }}
{{- range index . 1 | uniq }}
{{- if has . $waiting }}
{{- fail (printf "These jobs wait for each other: %s, %s." (join ", " $waiting) .) }}
{{- else if hasKey $jobs . }}
{{- $names = append $names (include "delta-world.command" (concat (list $root) $waiting (list .)) | fromJson).job }}
{{- else if and (eq . "trainer") $root.Values.trainer.enabled }}
{{- $names = append $names (include "delta-world.trainerJob" $root) }}
{{- else }}
{{- fail (printf "jobs.%s.after names %s, which is neither one of this release's jobs nor its trainer." (last $waiting) .) }}
{{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* A command's Job, in parts, as JSON. Takes a list: the root, any commands that wait for this one, and its name. */}}
{{- define "delta-world.command" -}}
{{- $ := first . }}
{{- $name := last . }}
{{- $job := get (include "delta-world.givenCommands" $ | fromJson) $name }}
{{- $command := first $job.args | toString }}
{{- $kind := get (include "delta-world.commandKinds" $ | fromYaml) $command | default dict }}
{{- if and (eq $command "eval") (regexMatch "\"(hf:|anthropic:|openai:|--preset)" (toJson $job.args)) }}
{{- /* There is no run whose recipe it could take. */}}
{{- $kind = merge (dict "settings" "recipe" "preset" true) $kind }}
{{- end }}
{{- $diagnoses := eq $command "diagnose" }}
{{- $episodes := include "delta-world.episodesFile" $ }}
{{- $isTeacher := and (not (empty $episodes)) (eq $name "teacher") }}

{{- /* The release's settings come first, so that the command's own options win. */}}
{{- $args := list $command }}
{{- if $kind.preset }}
{{- $args = append $args (printf "--preset=%s" $.Values.preset) }}
{{- end }}
{{- if $kind.settings }}
{{- $args = append $args "--config=/etc/delta-world/settings.yaml" }}
{{- end }}
{{- if and (eq $command "teach") (not (regexMatch "\"--teacher|warm_start\\.teacher=" (toJson $job.args))) }}
{{- $args = append $args (printf "--teacher=%s" ($.Values.teacher | default "solver")) }}
{{- end }}
{{- range rest $job.args }}
{{- /* As text, a large number from a file of values would be 1e+06. */}}
{{- $args = append $args (ternary . (toJson .) (kindIs "string" .)) }}
{{- end }}

{{- $keys := include "delta-world.apiKeys" (list $ (ternary "The teacher" (printf "jobs.%s" $name) $isTeacher) $args) | fromJson }}
{{- $hasModel := and (not (empty $kind.model)) (not (and (eq $command "eval") $keys)) }}
{{- $rowGpus := int $.Values.trainer.gpus }}
{{- $gpus := int (dig "gpus" (ternary $rowGpus 0 $hasModel) $job) }}

{{- $more := ternary (dict "kubernetes" (dict "job_template" "/etc/delta-world/row.yaml")) dict $diagnoses }}
{{- $settings := include "delta-world.settings" (dict
  "root" $ "name" (printf "%s-%s" $.Release.Name $name) "gpus" (ternary $rowGpus $gpus $diagnoses) "placement" "colocated"
  "more" $more "part" $kind.settings
) }}
{{- $files := dict "settings.yaml" $settings }}
{{- if $diagnoses }}
{{- $row := dict "root" $ "component" "command" "account" "trainer" "gpuNode" true "gpus" $rowGpus "resources" $.Values.trainer.resources "args" list "keys" $keys }}
{{- $labels := include "delta-world.labels" (list $ "command") | fromYaml | merge (dict "delta-world/holds-gpu" (gt $rowGpus 0 | toString)) }}
{{- $spec := dict "backoffLimit" 0 "template" (include "delta-world.workerPod" $row | fromYaml) }}
{{- $_ := set $files "row.yaml" (toYaml (dict "apiVersion" "batch/v1" "kind" "Job" "metadata" (dict "labels" $labels) "spec" $spec)) }}
{{- end }}

{{- $after := concat ($job.after | default list) (ternary (list "teacher") list (and (not (empty $episodes)) (not (empty $kind.s0)))) }}
{{- $after = include "delta-world.awaited" (concat (list $ $after) (rest .)) | fromJsonArray }}
{{- /* The first pod to use the volume decides its zone, which must have GPUs. */}}
{{- $leads := and (eq $command "teach") (eq $.Values.storage.accessMode "ReadWriteOnce") }}
{{- $small := dict "requests" (dict "cpu" "100m" "memory" "1Gi") "limits" (dict "memory" "8Gi") }}
{{- $pod := dict
  "root" $ "component" "command" "account" (ternary "diagnose" "trainer" $diagnoses) "config" "unnamed" "args" $args
  "gpuNode" (or $gpus $diagnoses $leads) "gpus" $gpus "keys" $keys "after" $after
  "resources" ($job.resources | default (ternary $.Values.trainer.resources $small (or $hasModel (gt $gpus 0))))
}}
{{- if $kind.resumes }}
{{- /* It takes turns with the pod that an upgrade is still ending, and with other releases that have the same teacher. */}}
{{- $lock := ternary (base $episodes) (printf "%s.%s" $.Release.Name $name) $isTeacher }}
{{- $_ := set $pod "command" (list "tini" "--" "flock" "--no-fork" (printf "/runs/.%s.lock" $lock) "delta-world") }}
{{- end }}

{{- $digest := cat (toJson $files) (include "delta-world.workerPod" $pod) (int ($job.attempt | default 1)) | sha256sum | trunc 8 }}
{{- $ending := printf "%s-%s" $name $digest }}
{{- $_ := set $pod "config" (printf "%s-%s" (include "delta-world.stem" $) $ending) }}
{{- toJson (dict
  "job" $pod.config "ending" $ending "kind" $kind "diagnoses" $diagnoses "after" $after "keys" $keys "files" $files
  "holdsGpu" (gt $gpus 0) "usesGpus" (or (gt $gpus 0) (and $diagnoses (gt $rowGpus 0))) "pod" (include "delta-world.workerPod" $pod)
) }}
{{- end }}

{{/* Whether any Job of the release takes a GPU, or waits for another. */}}
{{- define "delta-world.needsWatchdog" -}}
{{- if and .Values.trainer.enabled (or .Values.trainer.gpus (include "delta-world.episodesFile" .)) }}yes{{ end }}
{{- range include "delta-world.commands" . | fromJson }}
{{- if or .usesGpus .after }}yes{{ end }}
{{- end }}
{{- end }}
