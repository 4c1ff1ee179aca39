apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierRecord
metadata:
  creationTimestamp: "2027-01-01T23:08:27Z"
  generation: 2
  name: train-f927d0b9
  namespace: test-26911-2
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: f927d0b9-ae17-4a11-befc-e9b296e39f53
  resourceVersion: "902"
  uid: b72d70e8-0cc3-4769-bae5-9ff412b4716a
spec:
  data: CAESOAgBEgASACIwCAISJGFib3J0ZWQgYnkgYW4gb3BlcmF0b3I6IGFkbWluOiBkcmlsbBgBIgRr9xMv
  epoch: 1798844890682895
