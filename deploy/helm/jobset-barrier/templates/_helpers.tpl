{{- define "barrier.selector" -}}
app.kubernetes.io/name: jobset-barrier
{{- end }}

{{- define "barrier.labels" -}}
{{ include "barrier.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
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
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Empty if the server keeps a CA of its own. The brackets are for --reuse-values, which gives no new defaults. */}}
{{- define "barrier.tlsSecret" -}}
{{ (.Values.tls).secretName | default (ternary "jobset-barrier-tls" "" (((.Values.tls).certManager).enabled | default false)) }}
{{- end }}

{{- define "barrier.scaleUp" -}}
{{ dig "scaleUp" true .Values.placement }}
{{- end }}
