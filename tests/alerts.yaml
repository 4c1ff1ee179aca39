# For `promtool test rules`. A case with no exp_alerts expects silence.
rule_files: [../deploy/helm/jobset-barrier/files/alerts.yaml]
tests:
  # A failover is no outage.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_leader{pod="a"}', values: '1 1 0+0x10'}
      - {series: 'jobset_barrier_leader{pod="b"}', values: '0 0 0 1 1 0+0x7'}
    alert_rule_test:
      - {eval_time: 2m, alertname: JobSetBarrierNoLeader}
      - {eval_time: 4m, alertname: JobSetBarrierNoLeader}
      - {eval_time: 6m, alertname: JobSetBarrierNoLeader}
      - eval_time: 7m
        alertname: JobSetBarrierNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, so no JobSet that opted in can start.
              runbook: docs/runbook.md#jobsetbarriernoleader

  # Nothing is scraped.
  - interval: 1m
    input_series: []
    alert_rule_test:
      - {eval_time: 1m, alertname: JobSetBarrierNoLeader}
      - eval_time: 3m
        alertname: JobSetBarrierNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, so no JobSet that opted in can start.
              runbook: docs/runbook.md#jobsetbarriernoleader

  # A release starts the clock afresh.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_held_accelerators{pod="a"}', values: '8+0x19 0 16+0x40'}
      - {series: 'jobset_barrier_held_accelerators{pod="b"}', values: '0+0x60'}
    alert_rule_test:
      - {eval_time: 35m, alertname: JobSetBarrierAcceleratorsIdle}
      - eval_time: 52m
        alertname: JobSetBarrierAcceleratorsIdle
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 16 accelerators are held for missing pods. Run kubectl barrier status -A.
              runbook: docs/runbook.md#jobsetbarrieracceleratorsidle

  # Waiting for nodes is no fault.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_missing_seats{cause="Unschedulable"}', values: '64+0x20'}
      - {series: 'jobset_barrier_missing_seats{cause="Crashing"}', values: '0+0x20'}
      - {series: 'jobset_barrier_missing_seats{cause="ImageError"}', values: '0+0x4 2+0x15'}
    alert_rule_test:
      - {eval_time: 12m, alertname: JobSetBarrierSeatsFaulty}
      - eval_time: 16m
        alertname: JobSetBarrierSeatsFaulty
        exp_alerts:
          - exp_labels: {severity: warning, cause: ImageError}
            exp_annotations:
              summary: 2 seats are empty for the cause ImageError. Run kubectl barrier status -A.
              runbook: docs/runbook.md#jobsetbarrierseatsfaulty

  # A gang that recovers within minutes is left alone.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_unhealthy_gangs', values: '1 1 1 0 2+0x10'}
    alert_rule_test:
      - {eval_time: 2m, alertname: JobSetBarrierGangUnhealthy}
      - {eval_time: 6m, alertname: JobSetBarrierGangUnhealthy}
      - eval_time: 10m
        alertname: JobSetBarrierGangUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 gangs have lost a pod and are not whole again. Run kubectl barrier status -A.
              runbook: docs/runbook.md#jobsetbarriergangunhealthy

  # Releases take under 2 s for 40 minutes, and then longer.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_release_seconds_bucket{le="1.024"}', values: '0+1x40 40+0x40'}
      - {series: 'jobset_barrier_release_seconds_bucket{le="4.096"}', values: '0+1x81'}
      - {series: 'jobset_barrier_release_seconds_bucket{le="+Inf"}', values: '0+1x81'}
    alert_rule_test:
      - {eval_time: 40m, alertname: JobSetBarrierSlowRelease}
      - eval_time: 65m
        alertname: JobSetBarrierSlowRelease
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Storing a release takes over 2 seconds. Check the API server.
              runbook: docs/runbook.md#jobsetbarrierslowrelease

  # One error a minute is normal.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_api_errors_total', values: '0+1x20 80+60x20'}
    alert_rule_test:
      - {eval_time: 20m, alertname: JobSetBarrierAPIErrors}
      - eval_time: 35m
        alertname: JobSetBarrierAPIErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The coordinator's calls to the API server keep failing. Its log says why.
              runbook: docs/runbook.md#jobsetbarrierapierrors

  # Refusing a bad token is no limit.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_refusals_total{reason="unauthenticated"}', values: '0+5x50'}
      - {series: 'jobset_barrier_refusals_total{reason="limit"}', values: '0+0x20 1+1x29'}
    alert_rule_test:
      - {eval_time: 20m, alertname: JobSetBarrierAtLimit}
      - eval_time: 35m
        alertname: JobSetBarrierAtLimit
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The coordinator keeps refusing callers because it is at a limit.
              runbook: docs/runbook.md#jobsetbarrieratlimit

  # A crash loop is reported at once, and for half an hour after its last failure.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_crash_loops_total{pod="a"}', values: '0+0x9 1+0x50'}
    alert_rule_test:
      - {eval_time: 9m, alertname: JobSetBarrierCrashLoop}
      - eval_time: 11m
        alertname: JobSetBarrierCrashLoop
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A gang has failed three times in a row within an hour. Run kubectl barrier history on it.
              runbook: docs/runbook.md#jobsetbarriercrashloop
      - {eval_time: 45m, alertname: JobSetBarrierCrashLoop}

  # A node that is left in good time is no fault.
  - interval: 1m
    input_series:
      - {series: 'jobset_barrier_avoided_nodes_in_use{pod="a"}', values: '1+0x19 0 2+0x40'}
    alert_rule_test:
      - {eval_time: 35m, alertname: JobSetBarrierOnBadNode}
      - eval_time: 52m
        alertname: JobSetBarrierOnBadNode
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Gangs run on 2 nodes that they would rather leave. Run kubectl barrier status -A.
              runbook: docs/runbook.md#jobsetbarrieronbadnode
