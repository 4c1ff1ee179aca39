apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2027-01-01T23:08:27Z"
  generation: 1
  name: train
  namespace: test-26911-2
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: f927d0b9-ae17-4a11-befc-e9b296e39f53
  resourceVersion: "893"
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
    message: 'missing: late-0 (1 in an init container)'
    reason: Waiting
    status: "False"
    type: Released
  expected: 2
  gangs:
  - arrived: 1
    expected: 2
    message: 'missing: late-0 (1 in an init container)'
    missing:
    - cause: InitRunning
      message: container door is running
      pod: train-late-0-0-q5znh
      seats: 1
      sliceCount: 1
      slices:
      - late-0
    name: early
    phase: Waiting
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
      heldAccelerators: 0
    waitingSince: "2027-01-01T23:08:28Z"
  message: 'missing: late-0 (1 in an init container)'
  phase: Waiting
