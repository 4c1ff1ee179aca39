{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "barrier.clusterMetadata" . | nindent 2 }}
# The highest that is not the system's, so that no job preempts the server. It preempts none either, as that could cost a whole gang.
value: 1000000000
preemptionPolicy: Never
description: For the server of jobset-barrier only.
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # The old pod holds the node's ports, and there may be no spare node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "barrier.selector" . | nindent 6 }}
  template:
    {{- include "barrier.podTemplate" (merge (dict "name" "jobset-barrier") (pick . "Values" "Chart" "Release")) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "barrier.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http, appProtocol: http}
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tcp}
    - {name: webhook, port: 443, targetPort: webhook, appProtocol: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "barrier.selector" . | nindent 6 }}
