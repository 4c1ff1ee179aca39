apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2026-12-26T20:11:54Z"
  generation: 1
  name: train
  namespace: test-11683-1
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: 110c8e70-cf30-4da2-9266-8f343eb57bf2
  resourceVersion: "2030"
  uid: 2ead74b6-6c9c-4688-91c4-5e3f352062a8
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 4
  conditions:
  - lastTransitionTime: "2026-12-26T20:11:56Z"
    message: ""
    reason: Released
    status: "True"
    type: Released
  expected: 4
  gangs:
  - arrived: 4
    expected: 4
    message: ""
    name: w
    phase: Released
    replicatedJobs:
    - w
    round: 2
    slices:
    - expected: 2
      milestones:
      - 0
      - 0
      - 0
      name: w-0
    - expected: 2
      milestones:
      - 0
      - 0
      - 0
      name: w-1
    timeline:
      acceleratorMilliseconds: 0
      began: "2026-12-26T20:12:05.781000Z"
      countedAt: "2026-12-26T20:12:05.781000Z"
      ended: "2026-12-26T20:12:05.781000Z"
      heldAccelerators: 0
      lastToArrive: train-w-1-1-s5frn
  message: ""
  phase: Released
