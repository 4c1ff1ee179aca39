apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2026-12-26T20:12:06Z"
  generation: 3
  name: train
  namespace: test-11683-2
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: f1b8d7db-701b-41dc-966b-c88de674a04e
  resourceVersion: "2205"
  uid: ecada52d-a161-42d3-bc3e-0e3e997a0950
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 1
  conditions:
  - lastTransitionTime: "2026-12-26T20:12:06Z"
    message: 'aborted by an operator: admin: drill'
    reason: Failed
    status: "False"
    type: Released
  - lastTransitionTime: "2026-12-26T20:12:12Z"
    message: 'aborted by an operator: admin: drill'
    reason: Failed
    status: "True"
    type: JobSetEnded
  expected: 2
  gangs:
  - arrived: 1
    expected: 2
    message: 'aborted by an operator: admin: drill'
    missing:
    - cause: InitRunning
      message: container door is running
      pod: train-late-0-0-htj98
      seats: 1
      sliceCount: 1
      slices:
      - late-0
    name: early
    phase: Failed
    replicatedJobs:
    - early
    - late
    round: 1
    slices:
    - expected: 1
      milestones:
      - 205
      - 205
      - 1608
      name: early-0
    - expected: 1
      milestones:
      - 205
      - 205
      missing:
        InitRunning: 1
      name: late-0
    timeline:
      acceleratorMilliseconds: 0
      began: "2026-12-26T20:12:06.342000Z"
      countedAt: "2026-12-26T20:12:06.342000Z"
      ended: "2026-12-26T20:12:08.968000Z"
      heldAccelerators: 0
      lastToArrive: train-early-0-0-b54s4
  message: 'aborted by an operator: admin: drill'
  obeyed:
    action: Abort
    gang: early
    note: 'admin: drill'
    round: 1
  phase: Failed
