# Cases for `promtool test rules`: how long the alerts last, and those that do not come from the guard.
rule_files: [../../grafana/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a stop outlasts its pod and its warning, until the run is resumed in another pod
    interval: 1m
    input_series:
      - {series: 'delta_world_attempt_start_time_seconds{run="r", attempt="1", pod="old"}', values: "10 10 stale"}
      - {series: 'delta_world_run_state{run="r", attempt="1", pod="old", state="stopped"}', values: "0 1 stale"}
      - series: 'delta_world_guard_finding_active{run="r", attempt="1", pod="old", rule="corruption", level="warn"}'
        values: "1 1 stale"
      - series: 'delta_world_guard_finding_active{run="r", attempt="1", pod="old", rule="corruption", level="stop"}'
        values: "_ 1 stale"
      - {series: 'delta_world_attempt_start_time_seconds{run="r", attempt="2", pod="new"}', values: "_x490 30x30"}
      - {series: 'delta_world_attempt_start_time_seconds{run="another", attempt="3"}', values: "20x520"}
    alert_rule_test:
      - eval_time: 8h
        alertname: DeltaWorldCorruption
        exp_alerts:
          - exp_labels: {run: r, attempt: "1", pod: old, rule: corruption, level: stop, severity: critical}
            exp_annotations:
              summary: "The guard stopped the run r: corruption."
              description: >-
                Corrupted rollouts in two of five steps, or in too much of one step or evaluation.
                Its limit is guard.max_corrupted_share, 0.2 by default. The run's log and report.html say what to try.
    promql_expr_test:
      - expr: count by (severity) (ALERTS)
        eval_time: 5m
        exp_samples: [{labels: '{severity="critical"}', value: 1}, {labels: '{severity="warning"}', value: 1}]
      - {expr: count(ALERTS), eval_time: 8h, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: ALERTS, eval_time: 8h30m, exp_samples: []}

  - name: a trainer that fails or vanishes, and none that finished, still runs or came back
    interval: 1m
    input_series:
      - {series: 'delta_world_attempt_start_time_seconds{run="failed", attempt="1"}', values: "1 1 stale"}
      - {series: 'delta_world_run_state{run="failed", attempt="1", state="failed"}', values: "0 1 stale"}
      - {series: 'delta_world_attempt_start_time_seconds{run="killed", attempt="2"}', values: "1 1 stale"}
      - {series: 'delta_world_run_state{run="killed", attempt="2", state="training"}', values: "1 1 stale"}
      - {series: 'delta_world_run_state{run="killed", attempt="2", state="finished"}', values: "0 0 stale"}
      - {series: 'delta_world_attempt_start_time_seconds{run="finished", attempt="3"}', values: "1 1 stale"}
      - {series: 'delta_world_run_state{run="finished", attempt="3", state="finished"}', values: "0 1 stale"}
      - {series: 'delta_world_attempt_start_time_seconds{run="back", attempt="4"}', values: "1 1 stale"}
      - {series: 'delta_world_run_state{run="back", attempt="4", state="failed"}', values: "0 1 stale"}
      - {series: 'delta_world_attempt_start_time_seconds{run="back", attempt="5"}', values: "_x8 2x30"}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="DeltaWorldRunFailed", run="failed"}', value: 1}]
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DeltaWorldRunFailed", run="failed"}', value: 1}
          - {labels: '{alertname="DeltaWorldTrainerGone", run="killed"}', value: 1}

  - name: each fault of a service, and none for one just inside every limit or for a pod that was removed
    interval: 1m
    input_series:
      - {series: 'delta_world_service_ready{job="p", instance="sound"}', values: "1x26 0 1x3"}
      - {series: 'delta_world_service_episodes_total{instance="sound", end="finished"}', values: "0+91x30"}
      - {series: 'delta_world_service_episodes_total{instance="sound", end="failed"}', values: "0+9x30"}
      - {series: 'delta_world_service_spark_restarts_total{instance="sound"}', values: "0x26 1x3"}
      - series: 'delta_world_service_requests_total{instance="sound", route="open", status="429"}'
        values: "0x26 9x3"
      - {series: 'delta_world_service_ready{job="p", instance="removed"}', values: "1x10 stale"}
      - {series: 'up{job="p", instance="removed"}', values: "1x10 0 stale"}
      - {series: 'up{job="not ours", instance="x"}', values: "0x30"}
      - {series: 'delta_world_service_ready{job="p", instance="cold"}', values: "1x10 0x20"}
      - {series: 'delta_world_service_ready{job="p", instance="silent"}', values: "1x10 stale"}
      - {series: 'up{job="p", instance="silent"}', values: "1x10 0x20"}
      - {series: 'delta_world_service_episodes_total{instance="failing", end="finished"}', values: "0+89x30"}
      - {series: 'delta_world_service_episodes_total{instance="failing", end="failed"}', values: "0+11x30"}
      - {series: 'delta_world_service_requests_total{instance="full", route="open", status="429"}', values: "0+1x30"}
      - {series: 'delta_world_service_spark_restarts_total{instance="tight"}', values: "0x10 1x10 2x10"}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DeltaWorldServiceDown", instance="cold"}', value: 1}
          - {labels: '{alertname="DeltaWorldServiceDown", instance="silent"}', value: 1}
          - {labels: '{alertname="DeltaWorldServiceFailing", instance="failing"}', value: 1}
          - {labels: '{alertname="DeltaWorldServiceFull", instance="full"}', value: 1}
          - {labels: '{alertname="DeltaWorldSparkRestarting", instance="tight"}', value: 1}
