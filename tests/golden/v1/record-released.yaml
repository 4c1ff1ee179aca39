apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierRecord
metadata:
  creationTimestamp: "2026-12-26T20:11:54Z"
  generation: 3
  name: train-110c8e70
  namespace: test-11683-1
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: 110c8e70-cf30-4da2-9266-8f343eb57bf2
  resourceVersion: "2028"
  uid: 61f5ec3b-7bc1-4ef3-b3b7-c19ee0131753
spec:
  data: CAESYQgCEigKBGUtsuQQAhoMNdv4mj1cjpb3x/7YIghbA6xBnIgCBCoCAQEyAgEAEigKBHvf2LoQAhoMUU0Wb7Z5nZNmahVuIgjjcPrmAx/BqCoCAQAyAgABGgkxMC43Ny4zLjg=
  epoch: 1798315912313155
