# Generated from the chart by "make generate".
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
  namespace: jobset-barrier
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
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
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [jobset-barrier]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [jobset-barrier-retiring]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobset-barrier-retiring }
subjects:
  - {kind: ServiceAccount, name: jobset-barrier-retiring, namespace: jobset-barrier }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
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
  - apiGroups: ["", apps, networking.k8s.io, rbac.authorization.k8s.io]
    resources: [services, serviceaccounts, deployments, networkpolicies, roles, rolebindings]
    resourceNames: [jobset-barrier-retiring]
    verbs: [get, patch, delete]
  # It makes way for a new installation.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [jobset-barrier]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
  namespace: jobset-barrier
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobset-barrier-retiring }
subjects:
  - {kind: ServiceAccount, name: jobset-barrier-retiring, namespace: jobset-barrier }
---
apiVersion: v1
kind: Service
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
  namespace: jobset-barrier
spec:
  selector:
    app.kubernetes.io/name: jobset-barrier-retiring
  ports:
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobset-barrier-retiring
  labels:
    app.kubernetes.io/name: jobset-barrier-retiring
  namespace: jobset-barrier
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jobset-barrier-retiring
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jobset-barrier-retiring
      annotations:
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: jobset-barrier-retiring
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
            - --retire=jobset-barrier-retiring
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
