apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2027-01-01T23:08:27Z"
  generation: 3
  name: train
  namespace: test-26911-2
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: f927d0b9-ae17-4a11-befc-e9b296e39f53
  resourceVersion: "996"
  uid: 1a800e93-6f90-4ddc-a11a-bded5162f0b2
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 1
  conditions:
  - lastTransitionTime: "2027-01-01T23:08:27Z"
    message: 'aborted by an operator: admin: drill'
    reason: Failed
    status: "False"
    type: Released
  - lastTransitionTime: "2027-01-01T23:08:33Z"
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
      pod: train-late-0-0-q5znh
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
      - 203
      - 203
      - 1453
      name: early-0
    - expected: 1
      milestones:
      - 203
      - 203
      missing:
        InitRunning: 1
      name: late-0
    timeline:
      acceleratorMilliseconds: 0
      began: "2027-01-01T23:08:27.471000Z"
      countedAt: "2027-01-01T23:08:27.471000Z"
      ended: "2027-01-01T23:08:30.045000Z"
      heldAccelerators: 0
      lastToArrive: train-early-0-0-4jnbm
  history:
  - attempt: 0
    ended: "2027-01-01T23:08:30Z"
    gang: early
    message: 'aborted by an operator: admin: drill'
    outcome: Aborted
    round: 1
    waitedMilliseconds: 1218
  message: 'aborted by an operator: admin: drill'
  obeyed:
    action: Abort
    gang: early
    note: 'admin: drill'
    round: 1
  phase: Failed
