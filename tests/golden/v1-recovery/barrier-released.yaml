apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2027-01-01T23:08:14Z"
  generation: 1
  name: train
  namespace: test-26911-1
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: 58da4a4f-9f82-441a-816d-630a5395d423
  resourceVersion: "819"
  uid: c0a8ab04-8279-486d-b38b-b6c628d14065
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 4
  conditions:
  - lastTransitionTime: "2027-01-01T23:08:16Z"
    message: ""
    reason: Released
    status: "True"
    type: Released
  - lastTransitionTime: "2027-01-01T23:08:26Z"
    message: ""
    reason: NoPodLost
    status: "True"
    type: Healthy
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
      began: "2027-01-01T23:08:26.918000Z"
      countedAt: "2027-01-01T23:08:26.918000Z"
      ended: "2027-01-01T23:08:26.918000Z"
      heldAccelerators: 0
      lastToArrive: train-w-1-1-vrtf7
  history:
  - attempt: 0
    ended: "2027-01-01T23:08:16Z"
    gang: w
    outcome: PodLost
    released: "2027-01-01T23:08:16Z"
    round: 1
    suspects:
    - at: "2027-01-01T23:08:16Z"
      cause: Deleted
      message: was deleted
      node: shared-1
      pod: train-w-1-1-nwn29
      rank: 3
    waitedMilliseconds: 384
  - attempt: 0
    gang: w
    released: "2027-01-01T23:08:26Z"
    round: 2
    waitedMilliseconds: 0
  message: ""
  phase: Released
