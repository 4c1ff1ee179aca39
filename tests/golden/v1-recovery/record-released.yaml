apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierRecord
metadata:
  creationTimestamp: "2027-01-01T23:08:13Z"
  generation: 3
  name: train-58da4a4f
  namespace: test-26911-1
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: 58da4a4f-9f82-441a-816d-630a5395d423
  resourceVersion: "817"
  uid: cb647123-1052-4faf-a2ed-1a3e53b7e769
spec:
  data: CAESYQgCEigKBBgq7fYQAhoMn7jzShWRrzql0GSRIgj269QoE+SAtioCAQEyAgEAEigKBKBw4hYQAhoMLnmNKrte/y5k6CIDIgh3/I4aXVf1vSoCAAEyAgEAGgkxMC43Ny4zLjI=
  epoch: 1798844890682895
