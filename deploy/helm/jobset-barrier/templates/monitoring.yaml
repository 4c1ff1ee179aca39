{{- define "barrier.monitoringMetadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace }}
labels:
  {{- merge (dict) (.root.Values.monitoring.labels | default dict) (.labels | default dict) (include "barrier.labels" .root | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "barrier.monitoringMetadata" (dict "root" . "name" "jobset-barrier") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "barrier.selector" . | nindent 6 }}
  endpoints:
    - port: http
      authorization:
        credentials: {name: jobset-barrier-metrics, key: token}
      # Or a JobSet's namespace would be replaced by the server's.
      honorLabels: true
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "barrier.monitoringMetadata" (dict "root" . "name" "jobset-barrier") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "barrier.monitoringMetadata" (dict "root" . "name" "jobset-barrier-dashboard" "labels" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  jobset-barrier.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
