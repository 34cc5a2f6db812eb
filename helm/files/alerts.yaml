# Made by `python -m grafana.generator`.
groups:
- name: delta-world-guard
  rules:
  - alert: DeltaWorldBudget
    expr: (last_over_time(delta_world_guard_finding_active{rule="budget", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="budget",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: budget{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A budget of hours or money that is used up, over all resumptions. The run's log and report.html
        say what to try.
  - alert: DeltaWorldCorruption
    expr: (last_over_time(delta_world_guard_finding_active{rule="corruption", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="corruption",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: corruption{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: Corrupted rollouts in two of five steps, or in too much of one step or evaluation. Its limit
        is guard.max_corrupted_share, 0.2 by default. The run's log and report.html say what to try.
  - alert: DeltaWorldEntropy
    expr: (last_over_time(delta_world_guard_finding_active{rule="entropy", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="entropy",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: entropy{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: Entropy that has doubled or halved since the first steps. The run's log and report.html say what
        to try.
  - alert: DeltaWorldEnvironmentErrors
    expr: (last_over_time(delta_world_guard_finding_active{rule="environment_errors", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="environment_errors",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: environment_errors{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A step that lost too many episodes to our own errors. The survivors are the quick ones, so training
        is biased. Its limit is guard.max_environment_error_share, 0.1 by default. The run's log and report.html
        say what to try.
  - alert: DeltaWorldFirstStep
    expr: (last_over_time(delta_world_guard_finding_active{rule="first_step", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="first_step",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: first_step{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A first step whose reward is further from the SFT checkpoint's than sampling noise explains.
        The run's log and report.html say what to try.
  - alert: DeltaWorldGenKlError
    expr: (last_over_time(delta_world_guard_finding_active{rule="gen_kl_error", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="gen_kl_error",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: gen_kl_error{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A KL divergence between sampler and trainer that stays high, though no single token need be far
        off. Its limit is guard.max_gen_kl_error, 0.005 by default. The run's log and report.html say what to try.
  - alert: DeltaWorldHabitDrift
    expr: (last_over_time(delta_world_guard_finding_active{rule="habit_drift", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="habit_drift",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: habit_drift{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A useful habit of the SFT checkpoint that fades, or a bad one that spreads. The run's log and
        report.html say what to try.
  - alert: DeltaWorldLittleRoom
    expr: (last_over_time(delta_world_guard_finding_active{rule="little_room", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="little_room",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: little_room{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: An SFT checkpoint that solves so much that RL has little left to show. The run's log and report.html
        say what to try.
  - alert: DeltaWorldLostFamily
    expr: (last_over_time(delta_world_guard_finding_active{rule="lost_family", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="lost_family",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: lost_family{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A family that the policy could solve and no longer can, or a reward that has halved over all
        families. The run's log and report.html say what to try.
  - alert: DeltaWorldNoGain
    expr: (last_over_time(delta_world_guard_finding_active{rule="no_gain", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="no_gain",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: no_gain{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: An evaluation that is no better than the SFT checkpoint's, by a one-sided test paired by task.
        The run's log and report.html say what to try.
  - alert: DeltaWorldNoMixedGroups
    expr: (last_over_time(delta_world_guard_finding_active{rule="no_mixed_groups", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="no_mixed_groups",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: no_mixed_groups{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A whole window in which almost no group's rewards differ, so that GRPO has no gradient. The run's
        log and report.html say what to try.
  - alert: DeltaWorldNoSignal
    expr: (last_over_time(delta_world_guard_finding_active{rule="no_signal", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="no_signal",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: no_signal{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: An SFT checkpoint that solves too little for RL to learn from. The run's log and report.html
        say what to try.
  - alert: DeltaWorldNotFinite
    expr: (last_over_time(delta_world_guard_finding_active{rule="not_finite", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="not_finite",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: not_finite{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A loss, or any other metric, that is infinite or not a number. The run's log and report.html
        say what to try.
  - alert: DeltaWorldObservationCollapse
    expr: (last_over_time(delta_world_guard_finding_active{rule="observation_collapse", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="observation_collapse",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: observation_collapse{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: 'An observation loss that falls while reward collapses: the policy has found output that is easy
        to predict. The run''s log and report.html say what to try.'
  - alert: DeltaWorldSamplerSettings
    expr: (last_over_time(delta_world_guard_finding_active{rule="sampler_settings", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="sampler_settings",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: sampler_settings{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: Training that does not sample as the first evaluation did. Step 1's reward is too noisy to show
        that. The run's log and report.html say what to try.
  - alert: DeltaWorldStall
    expr: (last_over_time(delta_world_guard_finding_active{rule="stall", level="stop"}[12h]) or last_over_time(delta_world_guard_finding_active{rule="stall",
      level="warn"}[15m])) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: '{{ if eq $labels.level "stop" }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'The guard {{ if eq $labels.level "stop" }}stopped{{ else }}warns of{{ end }} the run {{ $labels.run
        }}: stall{{ with $labels.subject }} ({{ . }}){{ end }}.'
      description: A run that holds its machines and finishes nothing. Its limit is guard.stall_s, 1800 by default.
        The run's log and report.html say what to try.
- name: delta-world-trainer
  rules:
  - alert: DeltaWorldRunFailed
    expr: last_over_time(delta_world_run_state{state=~"failed"}[12h]) == 1 and on (attempt) topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h]))
    labels:
      severity: critical
    annotations:
      summary: The run {{ $labels.run }} failed, and has not been resumed.
      description: The last line of its log names the cause.
  - alert: DeltaWorldTrainerGone
    expr: topk by (run) (1, last_over_time(delta_world_attempt_start_time_seconds[12h])) unless on (attempt) delta_world_attempt_start_time_seconds
      unless on (attempt) last_over_time(delta_world_run_state{state=~"finished|stopped|failed"}[12h]) == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The trainer of the run {{ $labels.run }} went away before its end.
      description: It was interrupted, killed or evicted, or it no longer answers. Nothing has resumed the run.
- name: delta-world-pool
  rules:
  - alert: DeltaWorldServiceDown
    expr: delta_world_service_ready == 0 or (up == 0 and on (job, instance) last_over_time(delta_world_service_ready[1h]))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The episode service {{ $labels.instance }} takes no episodes.
      description: It does not answer, or its Spark server does not start. See its log and its memory.
  - alert: DeltaWorldServiceFailing
    expr: sum without (end) (rate(delta_world_service_episodes_total{end="failed"}[5m])) / sum without (end) (rate(delta_world_service_episodes_total[5m]))
      > 0.1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The episode service {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its episodes.
      description: They are run again. The guard stops a run that loses over 10% of a step even so.
  - alert: DeltaWorldServiceFull
    expr: rate(delta_world_service_requests_total{route="open", status="429"}[5m]) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The episode service {{ $labels.instance }} keeps turning episodes away.
      description: GPUs wait meanwhile. Add services, or raise workspace.max_episodes.
  - alert: DeltaWorldSparkRestarting
    expr: changes(delta_world_service_spark_restarts_total[30m]) > 1
    labels:
      severity: warning
    annotations:
      summary: The episode service {{ $labels.instance }} keeps replacing its Spark server.
      description: The usual cause is a lack of memory. Compare workspace.heap_mb with what the service may use.
