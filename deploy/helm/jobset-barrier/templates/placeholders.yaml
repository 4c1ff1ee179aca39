{{- /* -10 is the lowest priority for which Cluster Autoscaler adds nodes. The other is for tenants below that. */}}
{{- if include "barrier.makesPlaceholders" . }}
{{- range $name, $value := dict "jobset-barrier-placeholder" "-10" "jobset-barrier-placeholder-lowest" "-2147483648" }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "barrier.labels" $ | nindent 4 }}
value: {{ $value }}
preemptionPolicy: Never
description: For the pods with which jobset-barrier asks an autoscaler for nodes.
{{- end }}
{{- end }}
