groups:
  - name: jobset-barrier
    rules:
      - alert: JobSetBarrierNoLeader
        expr: (sum(jobset_barrier_leader) or vector(0)) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so no JobSet that opted in can start.
          runbook: docs/runbook.md#jobsetbarriernoleader
      - alert: JobSetBarrierAcceleratorsIdle
        expr: sum(jobset_barrier_held_accelerators) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} accelerators are held for missing pods. Run kubectl barrier status -A."
          runbook: docs/runbook.md#jobsetbarrieracceleratorsidle
      - alert: JobSetBarrierSeatsFaulty
        expr: >-
          sum by (cause) (jobset_barrier_missing_seats{cause=~"StuckTerminating|JobRefused|PreflightFailed|NodeNotReady|ImageError|ConfigError|InitCrashing|Crashing|NotConnected|ConnectionLost"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} seats are empty for the cause {{ $labels.cause }}. Run kubectl barrier status -A."
          runbook: docs/runbook.md#jobsetbarrierseatsfaulty
      - alert: JobSetBarrierGangUnhealthy
        expr: sum(jobset_barrier_unhealthy_gangs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} gangs have lost a pod and are not whole again. Run kubectl barrier status -A."
          runbook: docs/runbook.md#jobsetbarriergangunhealthy
      - alert: JobSetBarrierCrashLoop
        expr: sum(increase(jobset_barrier_crash_loops_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A gang has failed three times in a row within an hour. Run kubectl barrier history on it.
          runbook: docs/runbook.md#jobsetbarriercrashloop
      - alert: JobSetBarrierOnBadNode
        expr: sum(jobset_barrier_avoided_nodes_in_use) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Gangs run on {{ $value }} nodes that they would rather leave. Run kubectl barrier status -A."
          runbook: docs/runbook.md#jobsetbarrieronbadnode
      - alert: JobSetBarrierSlowRelease
        expr: histogram_quantile(0.99, sum by (le) (rate(jobset_barrier_release_seconds_bucket[30m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Storing a release takes over 2 seconds. Check the API server.
          runbook: docs/runbook.md#jobsetbarrierslowrelease
      - alert: JobSetBarrierAPIErrors
        expr: sum(rate(jobset_barrier_api_errors_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The coordinator's calls to the API server keep failing. Its log says why.
          runbook: docs/runbook.md#jobsetbarrierapierrors
      - alert: JobSetBarrierAtLimit
        expr: sum(increase(jobset_barrier_refusals_total{reason=~"limit|connection"}[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The coordinator keeps refusing callers because it is at a limit.
          runbook: docs/runbook.md#jobsetbarrieratlimit
