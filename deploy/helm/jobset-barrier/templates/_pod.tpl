{{/* The template of the server's pods. `.name` tells the installed server from the one that retires. */}}
{{- define "barrier.podTemplate" -}}
metadata:
  labels:
    app.kubernetes.io/name: {{ .name }}
    {{- if eq .name "jobset-barrier" }}
    app.kubernetes.io/instance: {{ .Release.Name }}
    app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
    {{- end }}
    {{- include "barrier.addedLabels" (list 4 .Values.podLabels .Values.commonLabels) }}
  annotations:
    {{- merge (dict) (.Values.podAnnotations | default dict) (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 4 }}
spec:
  {{- include "barrier.pod" . | nindent 2 }}
{{- end }}

{{- define "barrier.pod" -}}
{{- $isInstalled := eq .name "jobset-barrier" }}
{{- $webhookPort := .Values.ports.webhook | int }}
{{- $httpPort := .Values.ports.http | int }}
{{- if ne (list 7600 $webhookPort $httpPort | uniq | len) 3 }}
{{- fail "ports.webhook and ports.http must differ from each other, and from 7600, which agents use" }}
{{- end -}}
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
      - --log-format={{ .Values.logFormat }}
      {{- if ne $httpPort 8080 }}
      - --http-listen=:{{ $httpPort }}
      {{- end }}
      - --planner={{ .Values.planner.enabled }}
      - --scale-up={{ .Values.placement.scaleUp }}
      {{- if $isInstalled }}
      - --agent-image={{ include "barrier.image" . }}
      - --agent-pull-policy={{ .Values.image.pullPolicy }}
      - --topology-keys={{ join "," .Values.placement.topologyKeys }}
      - --taint={{ .Values.placement.taint }}
      - --status-taint={{ .Values.placement.statusTaint }}
      - --preempt={{ .Values.placement.preempt }}
      - --max-placeholders={{ .Values.placement.maxPlaceholders | int64 }}
      - --yield-after={{ .Values.admission.yieldAfter }}
      {{- $conditions := list }}
      {{- range $type, $status := .Values.health.conditions }}
      {{- if not (kindIs "invalid" $status) }}
      {{- $conditions = append $conditions (printf "%s=%s" $type (toString $status | title)) }}
      {{- end }}
      {{- end }}
      - --health-conditions={{ join "," $conditions }}
      {{- with .Values.image.pullSecrets }}
      - --agent-pull-secrets={{ join "," . }}
      {{- end }}
      {{- with include "barrier.tlsSecret" . }}
      - --tls-secret={{ . }}
      {{- end }}
      {{- if not (include "barrier.patchesWebhook" .) }}
      - --patch-webhook=false
      {{- end }}
      {{- if ne $webhookPort 9443 }}
      - --webhook-listen=:{{ $webhookPort }}
      {{- end }}
      - --metrics-token-file=/metrics/token
      {{- range .Values.extraArgs }}
      - {{ quote . }}
      {{- end }}
      {{- else }}
      - --retire={{ .name }}
      {{- end }}
    env:
      - name: BARRIER_POD_NAME
        valueFrom:
          fieldRef: {fieldPath: metadata.name}
      - name: BARRIER_POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
      {{- with .Values.logLevel }}
      {{- if ne . "info" }}
      - name: BARRIER_LOG
        value: {{ eq . "error" | ternary "error" (print "warn,barrier_server=" .) }}
      {{- end }}
      {{- end }}
      {{- with .Values.extraEnv }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    ports:
      - {name: grpc, containerPort: 7600}
      - {name: webhook, containerPort: {{ $webhookPort }}}
      - {name: http, containerPort: {{ $httpPort }}}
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
{{- if $isInstalled }}
    volumeMounts:
      - {name: metrics, mountPath: /metrics, readOnly: true}
volumes:
  - name: metrics
    secret: {secretName: jobset-barrier-metrics, optional: true}
{{- end }}
{{- if and $isInstalled .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
affinity:
  {{- with .Values.affinity }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{key: jobset-barrier.dev/owner, operator: DoesNotExist}]
  {{- end }}
topologySpreadConstraints:
  {{- with .Values.topologySpreadConstraints }}
  {{- $selector := dict "labelSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" $.name)) }}
  {{- range . }}
  - {{ hasKey . "labelSelector" | ternary . (merge (dict) . $selector) | toJson }}
  {{- end }}
  {{- else }}
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "barrier.selector" . | nindent 8 }}
  {{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- /* Only a server removes these taints, so they must not keep it out. */}}
tolerations:
  - {key: status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier, operator: Exists, effect: NoSchedule}
  - {key: jobset-barrier.dev/owner, operator: Exists, effect: NoSchedule}
  - {key: alpha.jobset.sigs.k8s.io/no-schedule, value: jobset-barrier, effect: NoSchedule}
  {{- with .Values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- /* The chart's own class is gone by the time that a server retires. */}}
{{- with .Values.priorityClassName | default (ternary "jobset-barrier" "" $isInstalled) }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
