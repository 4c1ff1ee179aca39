apiVersion: v1
kind: Node
metadata:
  annotations:
    jobset-barrier.dev/claimed-by: test-26911-5/selector w-0
    jobset-barrier.dev/set-namespaced-job: test-26911-5_selector-w-0
    node.alpha.kubernetes.io/ttl: "0"
  creationTimestamp: "2027-01-01T23:08:44Z"
  labels:
    alpha.jobset.sigs.k8s.io/namespaced-job: test-26911-5_selector-w-0
    jobset-barrier.dev/owner: selector.w-0.e90b7c10
    kubernetes.io/hostname: test-26911-5-n2
    pool: test-26911-5-b
    rack: test-26911-5-n2
    scenario: test-26911-5
  name: test-26911-5-n2
  resourceVersion: "1318"
  uid: 9e5df96c-d593-4c54-a75c-99e9a07addcc
spec:
  taints:
  - effect: PreferNoSchedule
    key: theirs
  - effect: NoSchedule
    key: alpha.jobset.sigs.k8s.io/no-schedule
    value: jobset-barrier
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
