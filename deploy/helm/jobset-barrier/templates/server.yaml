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
    spec:
      serviceAccountName: jobset-barrier
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ include "barrier.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/barrier-server]
          args:
            - --agent-image={{ include "barrier.image" . }}
            - --agent-pull-policy={{ .Values.image.pullPolicy }}
            - --topology-keys={{ join "," .Values.placement.topologyKeys }}
            - --taint={{ .Values.placement.taint }}
            - --yield-after={{ .Values.admission.yieldAfter }}
            - --log-format={{ .Values.logFormat }}
          env:
            - name: BARRIER_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: grpc, containerPort: 7600}
            - {name: webhook, containerPort: 9443}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "barrier.selector" . | nindent 14 }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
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
