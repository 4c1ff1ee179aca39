{{/* The server's pod. `.name` tells the installed one from the one that retires. */}}
{{- define "barrier.pod" -}}
serviceAccountName: {{ .name }}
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
      {{- if eq .name "jobset-barrier" }}
      - --agent-image={{ include "barrier.image" . }}
      - --agent-pull-policy={{ .Values.image.pullPolicy }}
      - --topology-keys={{ join "," .Values.placement.topologyKeys }}
      - --taint={{ .Values.placement.taint }}
      - --status-taint={{ dig "statusTaint" false .Values.placement }}
      - --preempt={{ dig "preempt" true .Values.placement }}
      - --scale-up={{ include "barrier.scaleUp" . }}
      - --max-placeholders={{ dig "maxPlaceholders" 10000 .Values.placement | int64 }}
      - --yield-after={{ .Values.admission.yieldAfter }}
      {{- with .Values.image.pullSecrets }}
      - --agent-pull-secrets={{ join "," . }}
      {{- end }}
      {{- with include "barrier.tlsSecret" . }}
      - --tls-secret={{ . }}
      {{- end }}
      {{- else }}
      - --retire={{ .name }}
      {{- end }}
      - --log-format={{ .Values.logFormat }}
    env:
      - name: BARRIER_POD_NAME
        valueFrom:
          fieldRef: {fieldPath: metadata.name}
      - name: BARRIER_POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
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
      periodSeconds: 2
      timeoutSeconds: 2
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
    resources:
      {{- toYaml .Values.resources | nindent 6 }}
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
        {{- include "barrier.selector" . | nindent 8 }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
