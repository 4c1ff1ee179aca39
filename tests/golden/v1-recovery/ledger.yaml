apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierLedger
metadata:
  creationTimestamp: "2027-01-01T23:08:12Z"
  generation: 19
  name: jobset-barrier
  resourceVersion: "1456"
  uid: 1a302341-2e1e-4928-af83-bf5d399d1f29
spec:
  epoch: 1798844890682895
  jobSets:
  - admitted: false
    hasRun: false
    lastYield:
      at: 1798844947
      backsOff: true
      number: 1
    name: test-26911-5/yielded
    uid: 4a5f3dd0-94df-48ad-b8ba-3e50a2d1f6ea
  - admitted: true
    hasRun: true
    name: test-26911-5/running
    uid: a8149d31-b885-4a8c-85a0-5105ed1ce536
  - admitted: true
    claims:
    - key: pool
      owner: w-0
      since: 1798844925
      value: test-26911-5-b
    hasRun: false
    name: test-26911-5/selector
    uid: e90b7c10-9392-4eb7-ad1d-55b637e1b9b6
  - admitted: true
    claims:
    - key: pool
      owner: w-0
      since: 1798844924
      value: test-26911-5-a
    hasRun: false
    name: test-26911-5/placed
    uid: e9e760aa-4d92-448a-bb43-812a342e53c2
  version: 1
