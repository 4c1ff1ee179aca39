{{- if .Values.tls.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "barrier.tlsSecret" . }}
  dnsNames: [jobset-barrier.{{ .Release.Namespace }}.svc]
  issuerRef:
    {{- toYaml .Values.tls.certManager.issuerRef | nindent 4 }}
{{- end }}
