apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierRecord
metadata:
  creationTimestamp: "2027-01-01T23:08:34Z"
  generation: 6
  name: train-3b596426
  namespace: test-26911-3
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: 3b596426-2e13-471d-a1c8-3ee52822d0a3
  resourceVersion: "1093"
  uid: f7245c16-9965-421c-839b-395ab57b2083
spec:
  data: CAESSwgDEigKBCeUrRQQAhoME2oviz+W8Ivp39y4IgjFrGeiL+3xayoCAAAyAgEAGgkxMC43Ny4yLjYyEggBEAMYAiIK8+Pg2Qbz4+DZBg==
  epoch: 1798844890682895
