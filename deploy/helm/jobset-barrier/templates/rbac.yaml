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
  {{- include "barrier.clusterRules" . | nindent 2 }}
  {{- if .Values.planner.enabled }}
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
  {{- end }}
  {{- if include "barrier.scalesUp" . }}
  # For the setting provisioning-class. A request names a PodTemplate for each ReplicatedJob.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create]
  {{- end }}
  # A Namespace can opt in, and give defaults.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # They bound what our containers may ask for.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  {{- if .Values.image.pullSecrets }}
  # A pod that is given our pull secrets must be given those of its account too.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [jobset-barrier]
    verbs: [get{{ if include "barrier.patchesWebhook" . }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
rules:
  {{- include "barrier.namespaceRules" (include "barrier.tlsSecret" .) | nindent 2 }}
  {{- if include "barrier.makesPlaceholders" . }}
  # Placeholders.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  {{- end }}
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
---
# Kubernetes makes a token for this account, which has no rights. Metrics that name JobSets are served only for it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jobset-barrier-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "barrier.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: jobset-barrier-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "barrier.labels" . | nindent 4 }}
  annotations: {kubernetes.io/service-account.name: jobset-barrier-metrics}
