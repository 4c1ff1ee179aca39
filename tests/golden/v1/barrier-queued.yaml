apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2026-12-26T20:12:35Z"
  generation: 1
  name: queued
  namespace: test-11683-3
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: queued
    uid: 5e6c1042-f0f6-4851-9ac4-5f1688bd7b8c
  resourceVersion: "2471"
  uid: 97d3affb-44d9-4a32-bcaa-ab9ce06afe27
spec: {}
status:
  admission:
    admitted: false
    message: 'found 0 of 1 domains by pool for w-0; passed over: shared (in use by
      test-11683-3/running-w-0), test-11683-3-a (claimed by test-11683-3/placed),
      test-11683-3-b (claimed by test-11683-3/selector)'
    policy: ordered
    position: 1
    yields: 0
  arrived: 0
  conditions:
  - lastTransitionTime: "2026-12-26T20:12:35Z"
    message: 'number 1 in line: found 0 of 1 domains by pool for w-0; passed over:
      shared (in use by test-11683-3/running-w-0), test-11683-3-a (claimed by test-11683-3/placed),
      test-11683-3-b (claimed by test-11683-3/selector)'
    reason: Queued
    status: "False"
    type: Released
  expected: 2
  gangs:
  - arrived: 0
    expected: 2
    message: 'number 1 in line: found 0 of 1 domains by pool for w-0; passed over:
      shared (in use by test-11683-3/running-w-0), test-11683-3-a (claimed by test-11683-3/placed),
      test-11683-3-b (claimed by test-11683-3/selector)'
    missing:
    - cause: NoDomain
      message: 'found 0 of 1 domains by pool for w-0; passed over: shared (in use
        by test-11683-3/running-w-0), test-11683-3-a (claimed by test-11683-3/placed),
        test-11683-3-b (claimed by test-11683-3/selector)'
      pod: queued-w-0-0-49pmm
      seats: 2
      sliceCount: 1
      slices:
      - w-0
    name: w
    phase: Queued
    replicatedJobs:
    - w
    round: 1
    slices:
    - expected: 2
      missing:
        NoDomain: 2
      name: w-0
    timeline:
      acceleratorMilliseconds: 0
      began: "2026-12-26T20:12:35.849000Z"
      countedAt: "2026-12-26T20:12:35.849000Z"
      heldAccelerators: 0
  message: 'number 1 in line: found 0 of 1 domains by pool for w-0; passed over: shared
    (in use by test-11683-3/running-w-0), test-11683-3-a (claimed by test-11683-3/placed),
    test-11683-3-b (claimed by test-11683-3/selector)'
  phase: Queued
