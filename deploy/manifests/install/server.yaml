# Generated from the chart by "make generate".
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  namespace: jobset-barrier
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jobset-barrier-metrics
  namespace: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: jobset-barrier-metrics
  namespace: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  annotations: {kubernetes.io/service-account.name: jobset-barrier-metrics}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  # Patching a Job's deadline fails an attempt. Deleting it yields its nodes, restarts a gang in step, or has a restart in place get back
  # a pod that has finished.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, patch, delete]
  # Patching lifts the scheduling gate. Deleted are placeholders, the pods of a Job that yields its quota, pods that
  # are replaced on account of a bad node, and those that force-delete-after applies to.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Claimed nodes get a label and a taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # They say why a pod was not created, and what a kubelet is pulling or cannot mount.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # What pods refer to, and what bears on whether a JobSet fits.
  - apiGroups: [""]
    resources: [resourcequotas, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # The domains that Karpenter can make, for placeholders to name.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # Those that it has made, for the setting provisioning-class.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch, delete]
  # It is created by server-side apply, which a name can restrict. The second name is for where the first is taken.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [jobset-barrier, jobset-barrier.dev]
    verbs: [list, watch, create, patch]
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers/status]
    verbs: [patch]
  - apiGroups: [jobset-barrier.dev]
    resources: [barrierrecords]
    verbs: [get, create, update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # Tokens are checked against these keys, or else by the API server.
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [jobset-barrier.dev]
    resources: [barrierledgers]
    verbs: [get, create, update]
  # They bear on whom to evict.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Owners of JobSets that Kueue may manage.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [get]
  # For the setting provisioning-class. A request names a PodTemplate for each ReplicatedJob.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create]
  # A Namespace can opt in, and give defaults.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # They bound what our containers may ask for.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [jobset-barrier]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobset-barrier-view
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobset-barrier-override
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobset-barrier}
subjects:
  - {kind: ServiceAccount, name: jobset-barrier, namespace: jobset-barrier}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  namespace: jobset-barrier
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [jobset-barrier]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [jobset-barrier-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [jobset-barrier]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Placeholders.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  namespace: jobset-barrier
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobset-barrier}
subjects:
  - {kind: ServiceAccount, name: jobset-barrier, namespace: jobset-barrier}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jobset-barrier-placeholder
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
value: -10
preemptionPolicy: Never
description: For the pods with which jobset-barrier asks an autoscaler for nodes.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jobset-barrier-placeholder-lowest
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
value: -2147483648
preemptionPolicy: Never
description: For the pods with which jobset-barrier asks an autoscaler for nodes.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
value: 1000000000
preemptionPolicy: Never
description: For the server of jobset-barrier only.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  namespace: jobset-barrier
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: jobset-barrier
---
apiVersion: v1
kind: Service
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  namespace: jobset-barrier
spec:
  selector:
    app.kubernetes.io/name: jobset-barrier
  ports:
    - {name: http, port: 8080, targetPort: http, appProtocol: http}
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tcp}
    - {name: webhook, port: 443, targetPort: webhook, appProtocol: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
  namespace: jobset-barrier
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: jobset-barrier
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jobset-barrier
        app.kubernetes.io/instance: jobset-barrier
        app.kubernetes.io/version: "0.1.0"
      annotations:
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: jobset-barrier
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: "jobset-barrier:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/barrier-server]
          args:
            - --log-format=text
            - --planner=true
            - --scale-up=true
            - --agent-image=jobset-barrier:0.1.0
            - --agent-pull-policy=IfNotPresent
            - --topology-keys=cloud.google.com/gke-nodepool,cloud.google.com/gce-topology-block,cloud.google.com/gce-topology-subblock,eks.amazonaws.com/nodegroup,karpenter.sh/nodepool,topology.k8s.aws/network-node-layer-3,topology.k8s.aws/network-node-layer-4,topology.k8s.aws/ultraserver-id,kubernetes.azure.com/agentpool,oci.oraclecloud.com/rdma.local_block_id,nvidia.com/gpu.clique,network.topology.nvidia.com/accelerator,network.topology.nvidia.com/leaf,accelerator.topograph.run/domain,fabric.topograph.run/tier-0,topology.kubernetes.io/rack,node-group,rack,pool
            - --taint=true
            - --status-taint=true
            - --preempt=true
            - --max-placeholders=10000
            - --yield-after=5m
            - --health-conditions=AcceleratedHardwareReady=False,GpuMemWatch=True,GpuNvlinkWatch=True,KernelDeadlock=True,KernelReady=False,NetworkingReady=False,ReadonlyFilesystem=True,StorageReady=False,SysLogsGPUFallenOff=True,SysLogsSXIDError=True,SysLogsXIDError=True
            - --metrics-token-file=/metrics/token
          env:
            - name: BARRIER_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: BARRIER_POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: grpc, containerPort: 7600}
            - {name: webhook, containerPort: 9443}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: metrics, mountPath: /metrics, readOnly: true}
      volumes:
        - name: metrics
          secret: {secretName: jobset-barrier-metrics, optional: true}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: jobset-barrier.dev/owner, operator: DoesNotExist}]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: jobset-barrier
      tolerations:
        - {key: status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier, operator: Exists, effect: NoSchedule}
        - {key: jobset-barrier.dev/owner, operator: Exists, effect: NoSchedule}
        - {key: alpha.jobset.sigs.k8s.io/no-schedule, value: jobset-barrier, effect: NoSchedule}
      priorityClassName: "jobset-barrier"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: jobset-barrier
  labels:
    app.kubernetes.io/name: jobset-barrier
    app.kubernetes.io/instance: jobset-barrier
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: inject-create.jobset-barrier.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    clientConfig:
      service:
        name: jobset-barrier
        namespace: jobset-barrier
    rules:
      - apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
        operations: [CREATE]
    matchConditions:
      - name: labelled-or-copied-from-an-injected-jobset
        expression: >-
          !(object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() in ['absent', 'false'])
          || object.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
  - name: inject-namespace.jobset-barrier.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    clientConfig:
      service:
        name: jobset-barrier
        namespace: jobset-barrier
    rules:
      - apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
        operations: [CREATE]
    namespaceSelector:
      matchExpressions:
      - key: jobset-barrier.dev/enabled
        operator: Exists
      - key: jobset-barrier.dev/enabled
        operator: NotIn
        values:
        - "false"
        - "False"
        - "FALSE"
    matchConditions:
      - name: left-to-its-namespace
        expression: >-
          object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() == 'absent' && !object.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
  - name: create.jobset-barrier.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service:
        name: jobset-barrier
        namespace: jobset-barrier
        path: /mutate
    rules:
      - apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
        operations: [CREATE]
    matchConditions:
      - name: labelled-or-copied-from-an-injected-jobset
        expression: >-
          !(object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() in ['absent', 'false'])
          || object.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
      - {name: not-reviewed, expression: "object.metadata.?generation.orValue(0) != -1"}
  - name: namespace.jobset-barrier.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service:
        name: jobset-barrier
        namespace: jobset-barrier
        path: /mutate
    rules:
      - apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
        operations: [CREATE]
    namespaceSelector:
      matchExpressions:
      - key: jobset-barrier.dev/enabled
        operator: Exists
      - key: jobset-barrier.dev/enabled
        operator: NotIn
        values:
        - "false"
        - "False"
        - "FALSE"
    matchConditions:
      - name: left-to-its-namespace
        expression: >-
          object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() == 'absent' && !object.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
      - {name: not-reviewed, expression: "object.metadata.?generation.orValue(0) != -1"}
  # Only warns: a JobSet with settings or a misspelt label has not opted in, though it looks as if it had.
  - name: inject-hints.jobset-barrier.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    clientConfig:
      service:
        name: jobset-barrier
        namespace: jobset-barrier
    rules:
      - apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
        operations: [CREATE]
    timeoutSeconds: 2
    matchConditions:
      - name: not-opted-in
        expression: >-
          object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() == 'absent' && !object.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
      - name: mentions-us
        expression: >-
          object.metadata.?annotations.orValue({}).filter(key, key.startsWith('jobset-barrier.dev/')).size() > 0
          || object.metadata.?labels.orValue({}).exists(key, key.startsWith('jobset-barrier.dev/'))
  - name: update.jobset-barrier.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service:
        name: jobset-barrier
        namespace: jobset-barrier
        path: /mutate
    rules:
      - apiGroups: [jobset.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [jobsets]
        operations: [UPDATE]
    matchConditions:
      - name: touches-the-label-the-settings-or-the-injection
        expression: >-
          oldObject.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
          ? object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() != oldObject.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii()
          || (object.metadata.?annotations.orValue({}).filter(key, key.startsWith('jobset-barrier.dev/')) + oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('jobset-barrier.dev/'))).exists(key,
          object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
          || object.spec.?replicatedJobs.orValue([]).map(job, job.?template.spec.template.spec.orValue({})).map(pod, [  dyn(pod.?initContainers.orValue([]).map(c, [c.name, c.?image.orValue('')])),  dyn(pod.?schedulingGates.orValue([]).exists(gate, gate.name == 'jobset-barrier.dev/admission')),  dyn(pod.?volumes.orValue([]).map(volume, volume.name)),  dyn(pod.?containers.orValue([]).map(c, c.?command.orValue([]))),  dyn(pod.?containers.orValue([]).map(c, has(c.startupProbe))),  dyn(pod.?containers.orValue([]).map(c, c.?volumeMounts.orValue([]).size()))])
          != oldObject.spec.?replicatedJobs.orValue([]).map(job, job.?template.spec.template.spec.orValue({})).map(pod, [  dyn(pod.?initContainers.orValue([]).map(c, [c.name, c.?image.orValue('')])),  dyn(pod.?schedulingGates.orValue([]).exists(gate, gate.name == 'jobset-barrier.dev/admission')),  dyn(pod.?volumes.orValue([]).map(volume, volume.name)),  dyn(pod.?containers.orValue([]).map(c, c.?command.orValue([]))),  dyn(pod.?containers.orValue([]).map(c, has(c.startupProbe))),  dyn(pod.?containers.orValue([]).map(c, c.?volumeMounts.orValue([]).size()))])
          : object.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() == 'true' && oldObject.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii() != 'true'
