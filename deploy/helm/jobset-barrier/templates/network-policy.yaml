{{- if .Values.networkPolicy.enabled }}
{{- range $name, $metadata := dict "jobset-barrier" "barrier.metadata" "jobset-barrier-retiring" "barrier.retiring" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include $metadata $ | nindent 2 }}
  {{- if ne $name "jobset-barrier" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  policyTypes: [Ingress]
  ingress:
    {{- $peers := $.Values.networkPolicy }}
    {{- range $port, $from := dict "grpc" $peers.agents "webhook" $peers.apiServer "http" $peers.monitoring }}
    - ports:
        - port: {{ $port }}
      {{- with $from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
