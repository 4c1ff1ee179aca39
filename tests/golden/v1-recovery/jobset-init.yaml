apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  annotations:
    jobset-barrier.dev/injected: "1"
    jobset-barrier.dev/mode: init
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"jobset.x-k8s.io/v1alpha2","kind":"JobSet","metadata":{"annotations":{"jobset-barrier.dev/mode":"init"},"labels":{"jobset-barrier.dev/enabled":"true"},"name":"init","namespace":"test-26911-0"},"spec":{"replicatedJobs":[{"name":"w","replicas":2,"template":{"spec":{"completions":3,"parallelism":3,"template":{"spec":{"containers":[{"args":[],"command":["/witness"],"env":[{"name":"POD","valueFrom":{"fieldRef":{"fieldPath":"metadata.name"}}},{"name":"POD_IP","valueFrom":{"fieldRef":{"fieldPath":"status.podIP"}}},{"name":"NODE","valueFrom":{"fieldRef":{"fieldPath":"spec.nodeName"}}},{"name":"CONTAINER","value":"main"}],"image":"lab/witness:1","name":"main","volumeMounts":[{"mountPath":"/shared","name":"shared"}]}],"nodeSelector":{"pool":"shared"},"terminationGracePeriodSeconds":1,"volumes":[{"hostPath":{"path":"/shared"},"name":"shared"}]}}}}}],"suspend":true}}
  creationTimestamp: "2027-01-01T23:08:13Z"
  generation: 1
  labels:
    jobset-barrier.dev/enabled: "true"
  name: init
  namespace: test-26911-0
  resourceVersion: "652"
  uid: b21e89ab-eb69-455b-a7aa-5736c5092d8f
spec:
  network:
    enableDNSHostnames: true
    publishNotReadyAddresses: true
  replicatedJobs:
  - groupName: default
    name: w
    replicas: 2
    template:
      metadata: {}
      spec:
        completionMode: Indexed
        completions: 3
        parallelism: 3
        template:
          metadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: jobset-barrier
              traffic.sidecar.istio.io/excludeOutboundPorts: "7600"
          spec:
            containers:
            - args: []
              command:
              - /witness
              env:
              - name: POD
                valueFrom:
                  fieldRef:
                    fieldPath: metadata.name
              - name: POD_IP
                valueFrom:
                  fieldRef:
                    fieldPath: status.podIP
              - name: NODE
                valueFrom:
                  fieldRef:
                    fieldPath: spec.nodeName
              - name: CONTAINER
                value: main
              image: lab/witness:1
              name: main
              resources: {}
              volumeMounts:
              - mountPath: /shared
                name: shared
              - mountPath: /run/jobset-barrier
                name: jobset-barrier
              - mountPath: /run/jobset-barrier-config
                name: jobset-barrier-config
                readOnly: true
            initContainers:
            - command:
              - /barrier-agent
              - install
              image: jobset-barrier:released
              imagePullPolicy: IfNotPresent
              name: jobset-barrier-install
              resources: {}
              volumeMounts:
              - mountPath: /run/jobset-barrier
                name: jobset-barrier
              - mountPath: /run/jobset-barrier-config
                name: jobset-barrier-config
                readOnly: true
            - command:
              - /run/jobset-barrier/barrier-agent
              - noop
              image: lab/witness:1
              name: jobset-barrier-pull-0
              resources: {}
              volumeMounts:
              - mountPath: /run/jobset-barrier
                name: jobset-barrier
              - mountPath: /run/jobset-barrier-config
                name: jobset-barrier-config
                readOnly: true
            - command:
              - /barrier-agent
              - wait
              - --container=jobset-barrier
              image: jobset-barrier:released
              imagePullPolicy: IfNotPresent
              name: jobset-barrier
              resources: {}
              volumeMounts:
              - mountPath: /run/jobset-barrier
                name: jobset-barrier
              - mountPath: /run/jobset-barrier-config
                name: jobset-barrier-config
                readOnly: true
            nodeSelector:
              pool: shared
            restartPolicy: OnFailure
            schedulingGates:
            - name: jobset-barrier.dev/admission
            terminationGracePeriodSeconds: 1
            volumes:
            - hostPath:
                path: /shared
              name: shared
            - emptyDir: {}
              name: jobset-barrier
            - name: jobset-barrier-config
              projected:
                sources:
                - serviceAccountToken:
                    audience: jobset-barrier.dev
                    expirationSeconds: 3600
                    path: token
                - configMap:
                    name: jobset-barrier
                - downwardAPI:
                    items:
                    - fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-name']
                      path: jobset
                    - fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
                      path: jobset-uid
  startupPolicy:
    startupPolicyOrder: AnyOrder
  successPolicy:
    operator: All
  suspend: true
status:
  conditions:
  - lastTransitionTime: "2027-01-01T23:08:13Z"
    message: jobset is suspended
    reason: SuspendedJobs
    status: "True"
    type: Suspended
  replicatedJobsStatus:
  - active: 0
    failed: 0
    name: w
    ready: 0
    succeeded: 0
    suspended: 2
  restarts: 0
