apiVersion: jobset-barrier.dev/v1alpha1
kind: BarrierRecord
metadata:
  creationTimestamp: "2027-01-01T23:08:36Z"
  generation: 3
  name: train-dcc29d31
  namespace: test-26911-4
  ownerReferences:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    controller: true
    kind: JobSet
    name: train
    uid: dcc29d31-3636-4648-b368-beca30986649
  resourceVersion: "1224"
  uid: 05458215-4bd1-4e44-99d5-738506b46d15
spec:
  data: CAESpAEIAhIcCgQKr8W3EAEaBvbh59x+iCIEfKtYuyoBATIBABoJMTAuNzcuMi43IncIAhJrbm8gY29tbWFuZCBoYXMgc2hvd24gcHJvZ3Jlc3MgZm9yIDRzLCBhbmQgdHJhaW4tdy0wLTAtbjJzcWwgKHJhbmsgMCkgZmVsbCBzaWxlbnQgZmlyc3Q6IGZhaWxpbmcgdGhlIGF0dGVtcHQiBLWHaYgoAQ==
  epoch: 1798844890682895
