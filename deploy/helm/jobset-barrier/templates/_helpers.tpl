{{- define "barrier.selector" -}}
app.kubernetes.io/name: jobset-barrier
{{- end }}

{{- define "barrier.labels" -}}
{{ include "barrier.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- include "barrier.addedLabels" (list 0 .Values.commonLabels) }}
{{- end }}

{{/* The operator's labels, which never replace ours. It takes an indent and then maps, of which the first wins. */}}
{{- define "barrier.addedLabels" -}}
{{- $labels := dict }}
{{- range rest . }}{{ $labels = merge $labels (. | default dict) }}{{ end }}
{{- with omit $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" }}
{{- toYaml . | nindent (first $) }}
{{- end }}
{{- end }}

{{/* A cluster has one installation, so names are fixed. */}}
{{- define "barrier.clusterMetadata" -}}
name: jobset-barrier
labels:
  {{- include "barrier.labels" . | nindent 2 }}
{{- end }}

{{- define "barrier.metadata" -}}
{{ include "barrier.clusterMetadata" . }}
namespace: {{ .Release.Namespace }}
{{- end }}

{{- define "barrier.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- /* Helm reads 20260101 in a file as a float, and would print it with an exponent. */}}
{{- if and (kindIs "float64" $tag) (eq (floor $tag) $tag) }}{{ $tag = int64 $tag }}{{ end }}
{{- .Values.image.repository }}{{ with .Values.image.digest }}@{{ . }}{{ else }}:{{ $tag }}{{ end }}
{{- end }}

{{/* Empty if the server keeps a CA of its own. */}}
{{- define "barrier.tlsSecret" -}}
{{ .Values.tls.secretName | default (ternary "jobset-barrier-tls" "" .Values.tls.certManager.enabled) }}
{{- end }}

{{/* Each of the next four is empty if the server does not do it, and then it lacks the rights for it. */}}
{{- define "barrier.patchesWebhook" -}}
{{- if and .Values.tls.caBundle (not .Values.tls.secretName) }}
{{- fail "tls.caBundle needs tls.secretName, the Secret whose CA it is" }}
{{- end }}
{{- if not (or .Values.tls.caBundle .Values.tls.certManager.enabled) }}true{{ end }}
{{- end }}

{{- define "barrier.scalesUp" -}}
{{- if and .Values.planner.enabled (eq (toString .Values.placement.scaleUp) "true") }}true{{ end }}
{{- end }}

{{- define "barrier.makesPlaceholders" -}}
{{- if and (include "barrier.scalesUp" .) (gt (int64 .Values.placement.maxPlaceholders) 0) }}true{{ end }}
{{- end }}

{{/* An upgrade that turns placement off leaves the right until the next, if there are marks to remove. */}}
{{- define "barrier.marksNodes" -}}
{{- if and .Values.planner.enabled .Values.placement.topologyKeys }}true
{{- else }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if hasKey (.metadata.labels | default dict) "jobset-barrier.dev/owner" }}true{{ break }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
