apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierRecord
metadata:
  creationTimestamp: "2026-12-26T20:12:06Z"
  generation: 2
  name: train-f1b8d7db
  namespace: test-11683-2
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: f1b8d7db-701b-41dc-966b-c88de674a04e
  resourceVersion: "2116"
  uid: a501c4c3-c5f4-4fe0-b119-0c3f3a8ba5c4
spec:
  data: CAESOAgBEgASACIwCAISJGFib3J0ZWQgYnkgYW4gb3BlcmF0b3I6IGFkbWluOiBkcmlsbBgBIgTcnsbY
  epoch: 1798315912313155
