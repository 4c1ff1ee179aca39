apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "barrier.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "barrier.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "barrier.labels" . | nindent 8 }}
      annotations:
        sidecar.istio.io/inject: "false"
    spec:
      {{- include "barrier.pod" (merge (dict "name" "jobset-barrier") (pick . "Values" "Chart")) | nindent 6 }}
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
