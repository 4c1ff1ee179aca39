apiVersion: v1
kind: Node
metadata:
  annotations:
    jobset-barrier.dev/claimed-by: test-11683-3/placed w-0
    node.alpha.kubernetes.io/ttl: "0"
  creationTimestamp: "2026-12-26T20:12:12Z"
  labels:
    jobset-barrier.dev/owner: placed.w-0.84f0ea08
    kubernetes.io/hostname: test-11683-3-n0
    pool: test-11683-3-a
    rack: test-11683-3-n0
    scenario: test-11683-3
  name: test-11683-3-n0
  resourceVersion: "2248"
  uid: 38c42749-3c14-4c2a-aace-b9e0ca6211ec
spec:
  taints:
  - effect: PreferNoSchedule
    key: theirs
  - effect: NoSchedule
    key: jobset-barrier.dev/owner
    value: placed.w-0.84f0ea08
status:
  allocatable:
    cpu: "2"
    lab.test/accelerator: "12"
    memory: 8Gi
    pods: "20"
  capacity:
    cpu: "2"
    lab.test/accelerator: "12"
    memory: 8Gi
    pods: "20"
  conditions:
  - lastHeartbeatTime: null
    lastTransitionTime: null
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
