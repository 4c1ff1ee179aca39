{{/* What a coordinator needs, with or without the webhook. policy.yaml narrows what it may write. */}}
{{- define "barrier.clusterRules" -}}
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
{{- if include "barrier.marksNodes" . }}
# Claimed nodes get a label and a taint.
- apiGroups: [""]
  resources: [nodes]
  verbs: [patch]
{{- end }}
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
{{- if include "barrier.scalesUp" . }}
# Those that it has made, for the setting provisioning-class.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [list, watch, delete]
{{- end }}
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
{{- end }}

{{/* It takes the name of the Secret with the certificate, which is empty if the server keeps a CA of its own. */}}
{{- define "barrier.namespaceRules" -}}
- apiGroups: [""]
  resources: [services]
  resourceNames: [jobset-barrier]
  verbs: [get]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ . | default "jobset-barrier-ca" }}]
  verbs: [get]
{{- if not . }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [jobset-barrier]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}
