apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "barrier.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  # Patching a Job's deadline fails an attempt. Deleting it yields its nodes.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, patch, delete]
  # Patching lifts the scheduling gate. Only the pods of a Job that yields its quota are deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # Claimed nodes get a label and a taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # They say why a pod was not created, and what a kubelet is pulling or cannot mount.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Owners of JobSets that Kueue may manage.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [get]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [get]
  # A Namespace can opt in, and give defaults.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # It is created by server-side apply, which a name can restrict.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [jobset-barrier]
    verbs: [list, watch, create, patch]
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers/status]
    verbs: [patch]
  - apiGroups: [jobset-barrier.dev]
    resources: [barrierrecords, barrierledgers]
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
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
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
{{- range $kind, $metadata := dict "ClusterRole" "barrier.clusterMetadata" "Role" "barrier.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: jobset-barrier}
subjects:
  - {kind: ServiceAccount, name: jobset-barrier, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
# Whoever may view a namespace may see its Barriers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobset-barrier-view
  labels:
    {{- include "barrier.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers]
    verbs: [get, list, watch]
---
# `kubectl barrier release` and `abort`. A namespace's admins have it, and it can be bound to others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jobset-barrier-override
  labels:
    {{- include "barrier.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [jobset-barrier.dev]
    resources: [barriers]
    verbs: [get, patch]
