metadata: {name: train}
spec: {}
status:
  phase: Released
  arrived: 3
  expected: 4
  gangs:
  - name: w
    replicatedJobs: [w]
    phase: Released
    round: 4
    arrived: 3
    expected: 4
    lost: "pod train-w-1-0-k2x9d (rank 2) on node n3 ran out of memory"
    missing:
    - {cause: Crashing, seats: 1, slices: [w-1], sliceCount: 1, pod: train-w-1-0-k2x9d, message: container main exited with code 137 (OOMKilled)}
    slices:
    - {name: w-0, expected: 2}
    - {name: w-1, expected: 2, missing: {Crashing: 1}}
  history:
  - gang: w
    round: 1
    attempt: 0
    waitedMilliseconds: 42000
    released: "2025-12-31T20:00:00Z"
    ended: "2025-12-31T23:12:05Z"
    outcome: PodLost
    suspects:
    - {pod: train-w-0-1-b7c4f, node: n2, rank: 1, cause: NodeNotReady, message: 'is lost, as the node is not ready', at: "2025-12-31T23:12:44Z"}
    - pod: train-w-0-0-p5m8q
      node: n1
      rank: 0
      cause: Exited
      message: exited with code 1
      terminationMessage: "step 9000\n\e[31mconnection reset by peer"
      at: "2025-12-31T23:12:05Z"
  - {gang: w, round: 2, attempt: 1, waitedMilliseconds: 600000, ended: "2025-12-31T23:30:00Z", outcome: TimedOut, message: timed out after 10m with 3 of 4 arrived}
  - {gang: w, round: 3, attempt: 2, waitedMilliseconds: 1500, released: "2025-12-31T23:31:00Z", ended: "2025-12-31T23:31:07Z", outcome: Suspended}
  - gang: w
    round: 4
    attempt: 2
    released: "2026-01-01T00:00:00Z"
    ended: "2026-01-01T00:04:00Z"
    outcome: PodLost
    suspects:
    - {pod: train-w-1-0-k2x9d, node: n3, rank: 2, cause: OutOfMemory, message: ran out of memory, at: "2026-01-01T00:04:00Z"}
  avoidedNodes:
  - {name: n7, reason: PreflightFailed, failures: 1, at: "2025-12-31T23:30:30Z", message: "the preflight check failed, as it exited with code 1\n\e[2JXid 79"}
