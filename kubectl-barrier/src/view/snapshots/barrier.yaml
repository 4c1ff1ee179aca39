apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata: {name: "train", namespace: research}
spec: {}
status:
  phase: Waiting
  expected: 33
  arrived: 18
  domains:
    - {owner: "workers-0", key: pool, value: "pool-a"}
    - {owner: "workers-1", key: pool, value: "pool-b"}
  gangs:
    - name: workers
      replicatedJobs: [workers]
      phase: Waiting
      round: 1
      expected: 32
      arrived: 18
      waitingSince: "2026-01-01T00:00:48Z"
      missing:
        - cause: Unschedulable
          seats: 8
          slices: [workers-3]
          sliceCount: 1
          pod: train-workers-3-0-x7k2p
          message: "0/24 nodes are available: insufficient google.com/tpu"
        - cause: Pulling
          seats: 5
          slices: [workers-2]
          sliceCount: 1
          message: Pulling image "trainer:7"
        - cause: "ImageError"
          seats: 1
          slices: ["workers-1"]
          sliceCount: 1
          pod: "train-workers-1-4-q9d5m"
          message: "Back-off pulling image"
      slices:
        - {name: workers-0, expected: 8, milestones: [20000, 22500, 51000]}
        - {name: "workers-1", expected: 8, missing: {"ImageError": 1}, milestones: [20000, 64000]}
        - {name: workers-2, expected: 8, missing: {Pulling: 5}, milestones: [20000, 255000]}
        - {name: workers-3, expected: 8, missing: {Unschedulable: 8}, milestones: [20000]}
      timeline:
        began: "2026-01-01T00:00:00.000000Z"
        countedAt: "2026-01-01T00:04:50.000000Z"
        heldAccelerators: 72
        acceleratorMilliseconds: 13000000
    - name: eval
      replicatedJobs: [eval]
      phase: Waiting
      round: 1
      expected: 1
      arrived: 0
      missing:
        - {cause: JobNotCreated, seats: 1, slices: [eval-0], sliceCount: 1, message: starts once workers is Complete}
