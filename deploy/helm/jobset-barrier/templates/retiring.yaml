{{/*
Made by `helm uninstall`. Stored JobSets cannot lose their gate and their agent, so this server gives
the nodes back, serves those JobSets until the last has ended, and then deletes all of these objects.
*/}}
{{- $name := "jobset-barrier-retiring" }}
{{- define "barrier.retiring" -}}
name: jobset-barrier-retiring
labels:
  app.kubernetes.io/name: jobset-barrier-retiring
  {{- include "barrier.addedLabels" (list 2 .Values.commonLabels) }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "barrier.retiring" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "barrier.retiring" . | nindent 2 }}
rules:
  {{- include "barrier.clusterRules" . | nindent 2 }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [jobset-barrier]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [{{ $name }}]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "barrier.retiring" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  {{- include "barrier.namespaceRules" "" | nindent 2 }}
  - apiGroups: ["", apps, networking.k8s.io, rbac.authorization.k8s.io]
    resources: [services, serviceaccounts, deployments, networkpolicies, roles, rolebindings]
    resourceNames: [{{ $name }}]
    verbs: [get, patch, delete]
  # It makes way for a new installation.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [jobset-barrier]
    verbs: [get]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "barrier.retiring" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }} }
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "barrier.retiring" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: {{ $name }}
  ports:
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "barrier.retiring" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    {{- include "barrier.podTemplate" (merge (dict "name" $name) (pick . "Values" "Chart" "Release")) | nindent 4 }}
