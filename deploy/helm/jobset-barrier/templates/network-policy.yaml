{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "barrier.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := dict "grpc" .Values.networkPolicy.agents "webhook" .Values.networkPolicy.apiServer "http" .Values.networkPolicy.monitoring }}
    - ports:
        - port: {{ $port }}
      {{- with $from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
