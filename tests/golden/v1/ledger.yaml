apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierLedger
metadata:
  creationTimestamp: "2026-12-26T20:11:54Z"
  generation: 13
  name: jobset-barrier
  resourceVersion: "2422"
  uid: 6f6b0a0c-ccd0-4dc9-a495-d5c3de4c24ea
spec:
  epoch: 1798315912313155
  jobSets:
  - admitted: true
    claims:
    - key: pool
      owner: w-0
      since: 1798315932
      value: test-11683-3-a
    hasRun: false
    name: test-11683-3/placed
    uid: 84f0ea08-03b8-49d1-bbbb-6ab1db2e43e0
  - admitted: true
    claims:
    - key: pool
      owner: w-0
      since: 1798315933
      value: test-11683-3-b
    hasRun: false
    name: test-11683-3/selector
    uid: 89b1da43-10e7-48d8-9fe8-511357e8148a
  - admitted: false
    hasRun: false
    lastYield:
      at: 1798315955
      number: 1
    name: test-11683-3/yielded
    uid: 99f40d01-9743-4c51-849d-09fdda4079cd
  - admitted: true
    hasRun: true
    name: test-11683-3/running
    uid: c9e8696c-4b0a-4cc0-bc9c-a2e25200aae9
  version: 1
