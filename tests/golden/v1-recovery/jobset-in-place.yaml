apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  annotations:
    jobset-barrier.dev/injected: "1"
    jobset-barrier.dev/restart: in-place
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"jobset.x-k8s.io/v1alpha2","kind":"JobSet","metadata":{"annotations":{"jobset-barrier.dev/restart":"in-place"},"labels":{"jobset-barrier.dev/enabled":"true"},"name":"in-place","namespace":"test-26911-3"},"spec":{"replicatedJobs":[{"name":"w","replicas":1,"template":{"spec":{"completions":2,"parallelism":2,"template":{"spec":{"containers":[{"args":[],"command":["/witness"],"env":[{"name":"POD","valueFrom":{"fieldRef":{"fieldPath":"metadata.name"}}},{"name":"POD_IP","valueFrom":{"fieldRef":{"fieldPath":"status.podIP"}}},{"name":"NODE","valueFrom":{"fieldRef":{"fieldPath":"spec.nodeName"}}},{"name":"CONTAINER","value":"main"},{"name":"STAY","value":"1"}],"image":"lab/witness:1","name":"main","volumeMounts":[{"mountPath":"/shared","name":"shared"}]}],"nodeSelector":{"pool":"shared"},"restartPolicy":"Never","terminationGracePeriodSeconds":1,"volumes":[{"hostPath":{"path":"/shared"},"name":"shared"}]}}}}}],"suspend":true}}
  creationTimestamp: "2027-01-01T23:08:33Z"
  generation: 1
  labels:
    jobset-barrier.dev/enabled: "true"
  name: in-place
  namespace: test-26911-3
  resourceVersion: "1026"
  uid: c288db03-c89d-4047-ba37-2874dfe90b0f
spec:
  network:
    enableDNSHostnames: true
    publishNotReadyAddresses: true
  replicatedJobs:
  - groupName: default
    name: w
    replicas: 1
    template:
      metadata: {}
      spec:
        completionMode: Indexed
        completions: 2
        parallelism: 2
        template:
          metadata:
            annotations:
              cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: jobset-barrier
              traffic.sidecar.istio.io/excludeOutboundPorts: "7600"
          spec:
            containers:
            - args: []
              command:
              - /run/jobset-barrier/barrier-agent
              - supervise
              - --container=main
              - --restart-grace=10000ms
              - --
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
              - name: STAY
                value: "1"
              image: lab/witness:1
              name: main
              resources: {}
              startupProbe:
                exec:
                  command:
                  - /run/jobset-barrier/barrier-agent
                  - probe
                  - --container=main
                failureThreshold: 2147483647
                periodSeconds: 1
                timeoutSeconds: 660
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
            nodeSelector:
              pool: shared
            restartPolicy: Never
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
  - lastTransitionTime: "2027-01-01T23:08:33Z"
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
    suspended: 1
  restarts: 0
