apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2027-01-01T23:08:44Z"
  generation: 1
  name: placed
  namespace: test-26911-5
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: placed
    uid: e9e760aa-4d92-448a-bb43-812a342e53c2
  resourceVersion: "1346"
  uid: 812cf718-14e5-4e9f-a545-5f0c68a79fd3
spec: {}
status:
  admission:
    admitted: true
    message: ""
    policy: ordered
    yields: 0
  arrived: 0
  conditions:
  - lastTransitionTime: "2027-01-01T23:08:44Z"
    message: 'missing: w-0 (2 starting)'
    reason: Waiting
    status: "False"
    type: Released
  domains:
  - key: pool
    owner: w-0
    value: test-26911-5-a
  expected: 2
  gangs:
  - arrived: 0
    expected: 2
    message: 'missing: w-0 (2 starting)'
    missing:
    - cause: Starting
      message: no word from the kubelet of test-26911-5-n0 yet
      pod: placed-w-0-0-8698x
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
      - 202
      - 202
      missing:
        Starting: 2
      name: w-0
    timeline:
      acceleratorMilliseconds: 0
      began: "2027-01-01T23:08:44.736000Z"
      countedAt: "2027-01-01T23:08:44.736000Z"
      heldAccelerators: 0
  message: 'missing: w-0 (2 starting)'
  phase: Waiting
