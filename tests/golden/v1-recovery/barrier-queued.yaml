apiVersion: jobset-barrier.dev/v1alpha1
kind: Barrier
metadata:
  creationTimestamp: "2027-01-01T23:09:07Z"
  generation: 1
  name: queued
  namespace: test-26911-5
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: queued
    uid: 849a60c9-a7d1-4e7a-8a4a-b8d98b93d6d0
  resourceVersion: "1507"
  uid: d1e6599f-f3fa-4461-b670-709c262e9826
spec: {}
status:
  admission:
    admitted: false
    message: 'found 0 of 1 domains by pool for w-0; passed over: test-26911-5-a (claimed
      by test-26911-5/placed), test-26911-5-b (claimed by test-26911-5/selector);
      asking for nodes with placeholder pods: 0 of 2 have one'
    policy: ordered
    position: 1
    yields: 0
  arrived: 0
  conditions:
  - lastTransitionTime: "2027-01-01T23:09:07Z"
    message: 'number 1 in line: found 0 of 1 domains by pool for w-0; passed over:
      test-26911-5-a (claimed by test-26911-5/placed), test-26911-5-b (claimed by
      test-26911-5/selector); asking for nodes with placeholder pods: 0 of 2 have
      one'
    reason: Queued
    status: "False"
    type: Released
  expected: 2
  gangs:
  - arrived: 0
    expected: 2
    message: 'number 1 in line: found 0 of 1 domains by pool for w-0; passed over:
      test-26911-5-a (claimed by test-26911-5/placed), test-26911-5-b (claimed by
      test-26911-5/selector); asking for nodes with placeholder pods: 0 of 2 have
      one'
    missing:
    - cause: NoDomain
      message: 'found 0 of 1 domains by pool for w-0; passed over: test-26911-5-a
        (claimed by test-26911-5/placed), test-26911-5-b (claimed by test-26911-5/selector);
        asking for nodes with placeholder pods: 0 of 2 have one'
      pod: queued-w-0-0-rbvfn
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
      began: "2027-01-01T23:09:07.659000Z"
      countedAt: "2027-01-01T23:09:07.659000Z"
      heldAccelerators: 0
  message: 'number 1 in line: found 0 of 1 domains by pool for w-0; passed over: test-26911-5-a
    (claimed by test-26911-5/placed), test-26911-5-b (claimed by test-26911-5/selector);
    asking for nodes with placeholder pods: 0 of 2 have one'
  phase: Queued
