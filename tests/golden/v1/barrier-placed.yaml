apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2026-12-26T20:12:12Z"
  generation: 1
  name: placed
  namespace: test-11683-3
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: placed
    uid: 84f0ea08-03b8-49d1-bbbb-6ab1db2e43e0
  resourceVersion: "2310"
  uid: 11af4b01-555a-45b9-a29c-53e7c7460a0d
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 0
  conditions:
  - lastTransitionTime: "2026-12-26T20:12:12Z"
    message: 'missing: w-0 (2 starting)'
    reason: Waiting
    status: "False"
    type: Released
  domains:
  - key: pool
    owner: w-0
    value: test-11683-3-a
  expected: 2
  gangs:
  - arrived: 0
    expected: 2
    message: 'missing: w-0 (2 starting)'
    missing:
    - cause: Starting
      message: no word from the kubelet of test-11683-3-n0 yet
      pod: placed-w-0-0-n2vpv
      seats: 2
      sliceCount: 1
      slices:
      - w-0
    name: w
    phase: Waiting
    replicatedJobs:
    - w
    round: 1
    slices:
    - expected: 2
      milestones:
      - 201
      - 201
      missing:
        Starting: 2
      name: w-0
    timeline:
      acceleratorMilliseconds: 0
      began: "2026-12-26T20:12:12.735000Z"
      countedAt: "2026-12-26T20:12:12.735000Z"
      heldAccelerators: 0
  message: 'missing: w-0 (2 starting)'
  phase: Waiting
