apiVersion: v1
kind: Node
metadata:
  annotations:
    jobset-barrier.dev/claimed-by: test-26911-5/placed w-0
    node.alpha.kubernetes.io/ttl: "0"
  creationTimestamp: "2027-01-01T23:08:44Z"
  labels:
    jobset-barrier.dev/owner: placed.w-0.e9e760aa
    kubernetes.io/hostname: test-26911-5-n0
    pool: test-26911-5-a
    rack: test-26911-5-n0
    scenario: test-26911-5
  name: test-26911-5-n0
  resourceVersion: "1286"
  uid: 5851a270-7581-410b-94a6-b90ac0ea1f5d
spec:
  taints:
  - effect: PreferNoSchedule
    key: theirs
  - effect: NoSchedule
    key: jobset-barrier.dev/owner
    value: placed.w-0.e9e760aa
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
