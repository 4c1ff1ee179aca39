apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2027-01-01T23:08:34Z"
  generation: 1
  name: train
  namespace: test-26911-3
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: 3b596426-2e13-471d-a1c8-3ee52822d0a3
  resourceVersion: "1096"
  uid: a7864da5-aa0f-45a4-a2c1-3cc0129f018f
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 2
  avoidedNodes:
  - at: "2027-01-01T23:08:35Z"
    failures: 2
    message: it was first to fail in rounds 1, 2
    name: shared-2
    reason: FirstToFail
  conditions:
  - lastTransitionTime: "2027-01-01T23:08:35Z"
    message: ""
    reason: Released
    status: "True"
    type: Released
  - lastTransitionTime: "2027-01-01T23:08:35Z"
    message: ""
    reason: NoPodLost
    status: "True"
    type: Healthy
  expected: 2
  gangs:
  - arrived: 2
    expected: 2
    message: ""
    name: w
    phase: Released
    replicatedJobs:
    - w
    round: 3
    slices:
    - expected: 2
      milestones:
      - 0
      - 0
      - 0
      name: w-0
    timeline:
      acceleratorMilliseconds: 0
      began: "2027-01-01T23:08:35.841000Z"
      countedAt: "2027-01-01T23:08:35.841000Z"
      ended: "2027-01-01T23:08:35.841000Z"
      heldAccelerators: 0
      lastToArrive: train-w-0-0-zsf5q
  history:
  - attempt: 0
    ended: "2027-01-01T23:08:35Z"
    gang: w
    outcome: CommandFailed
    released: "2027-01-01T23:08:35Z"
    round: 1
    suspects:
    - at: "2027-01-01T23:08:35Z"
      cause: Exited
      exitCode: 3
      message: exited with code 3
      node: shared-2
      pod: train-w-0-1-7fq8j
      rank: 1
      terminationMessage: told to exit with 3
    waitedMilliseconds: 461
  - attempt: 0
    ended: "2027-01-01T23:08:35Z"
    gang: w
    outcome: CommandFailed
    released: "2027-01-01T23:08:35Z"
    round: 2
    suspects:
    - at: "2027-01-01T23:08:35Z"
      cause: Exited
      exitCode: 3
      message: exited with code 3
      node: shared-2
      pod: train-w-0-1-7fq8j
      rank: 1
      terminationMessage: told to exit with 3
    waitedMilliseconds: 8
  - attempt: 0
    gang: w
    released: "2027-01-01T23:08:35Z"
    round: 3
    waitedMilliseconds: 6
  message: ""
  phase: Released
