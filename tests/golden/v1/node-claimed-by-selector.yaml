apiVersion: v1
kind: Node
metadata:
  annotations:
    jobset-barrier.dev/claimed-by: test-11683-3/selector w-0
    jobset-barrier.dev/set-namespaced-job: test-11683-3_selector-w-0
    node.alpha.kubernetes.io/ttl: "0"
  creationTimestamp: "2026-12-26T20:12:12Z"
  labels:
    alpha.jobset.sigs.k8s.io/namespaced-job: test-11683-3_selector-w-0
    jobset-barrier.dev/owner: selector.w-0.89b1da43
    kubernetes.io/hostname: test-11683-3-n2
    pool: test-11683-3-b
    rack: test-11683-3-n2
    scenario: test-11683-3
  name: test-11683-3-n2
  resourceVersion: "2282"
  uid: efa7a942-da4c-4365-8961-6390ea17137e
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
