{{/*
The conditions keep from the webhook all that does not need it. While it is down, JobSets that have not
opted in are untouched, and those that have can still be suspended, resumed and deleted.

An injection tells of its namespace, so it is served only under a secret path. The API server quotes a webhook's
address to the user when a call fails, unless failures are ignored. So each webhook that injects is followed by one
that only refuses what the first has not seen. The first shows that it has by a generation of -1, which is never stored.

The server fills in each caBundle and the secret path, unless it may not patch this.
*/}}
{{- define "barrier.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: {{ .policy }}
clientConfig:
  service:
    name: jobset-barrier
    namespace: {{ .namespace }}
    {{- with .path }}
    path: {{ . }}
    {{- end }}
  {{- with .ca }}
  caBundle: {{ b64enc . }}
  {{- end }}
rules:
  - apiGroups: [jobset.x-k8s.io]
    apiVersions: [v1alpha2]
    resources: [jobsets]
    operations: [{{ .operation }}]
{{- end }}

{{/* CEL about `object` or `oldObject`. */}}
{{- define "barrier.switch" -}}
{{ . }}.metadata.?labels[?'jobset-barrier.dev/enabled'].orValue('absent').lowerAscii()
{{- end }}

{{- define "barrier.isInjected" -}}
{{ . }}.metadata.?annotations[?'jobset-barrier.dev/injected'].hasValue()
{{- end }}

{{- define "barrier.settings" -}}
{{ . }}.metadata.?annotations.orValue({}).filter(key, key.startsWith('jobset-barrier.dev/'))
{{- end }}

{{/* Only what injection sets: a client's round trip may respell anything else. */}}
{{- define "barrier.injection" -}}
{{ . }}.spec.?replicatedJobs.orValue([]).map(job, job.?template.spec.template.spec.orValue({})).map(pod, [
  dyn(pod.?initContainers.orValue([]).map(c, [c.name, c.?image.orValue('')])),
  dyn(pod.?schedulingGates.orValue([]).exists(gate, gate.name == 'jobset-barrier.dev/admission')),
  dyn(pod.?volumes.orValue([]).map(volume, volume.name)),
  dyn(pod.?containers.orValue([]).map(c, c.?command.orValue([]))),
  dyn(pod.?containers.orValue([]).map(c, has(c.startupProbe))),
  dyn(pod.?containers.orValue([]).map(c, c.?volumeMounts.orValue([]).size()))
])
{{- end }}

{{/*
A selector is one field to server-side apply, and AKS adds expressions to it. An upgrade that dropped them
would fail with a conflict, so the stored selector is kept for as long as it has all of ours.
*/}}
{{- define "barrier.namespaceSelector" -}}
{{- $ours := list
  (dict "key" "jobset-barrier.dev/enabled" "operator" "Exists")
  (dict "key" "jobset-barrier.dev/enabled" "operator" "NotIn" "values" (list "false" "False" "FALSE")) }}
{{- $selector := dict "matchExpressions" $ours }}
{{- $name := .name }}
{{- range .stored }}
{{- $stored := (.namespaceSelector).matchExpressions | default list }}
{{- if and (eq .name $name) (has (first $ours) $stored) (has (last $ours) $stored) }}
{{- $selector = .namespaceSelector }}
{{- end }}
{{- end }}
{{- toYaml $selector }}
{{- end }}

{{- $stored := (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "jobset-barrier").webhooks }}
{{- $secretPath := "" }}
{{- if not (include "barrier.patchesWebhook" .) }}
{{- $secretPath = print "/inject/" (randAlphaNum 32 | lower) }}
{{- range $stored }}
{{- if hasPrefix "/inject/" ((.clientConfig.service).path | default "") }}{{ $secretPath = .clientConfig.service.path }}{{ end }}
{{- end }}
{{- end }}
{{- $common := dict "namespace" .Release.Namespace "ca" .Values.tls.caBundle }}
{{- $inject := merge (dict "operation" "CREATE" "policy" "Ignore" "path" $secretPath) $common }}
{{- $refuse := merge (dict "operation" "CREATE" "policy" "Fail" "path" "/mutate") $common }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "barrier.clusterMetadata" . | nindent 2 }}
  {{- if and .Values.tls.certManager.enabled (not .Values.tls.caBundle) }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/jobset-barrier
  {{- end }}
webhooks:
  {{- range $prefix := list "inject-" "" }}
  {{- $kind := $prefix | empty | ternary $refuse $inject }}
  - name: {{ $prefix }}create.jobset-barrier.dev
    {{- include "barrier.webhook" $kind | nindent 4 }}
    matchConditions:
      - name: labelled-or-copied-from-an-injected-jobset
        expression: >-
          !({{ include "barrier.switch" "object" }} in ['absent', 'false'])
          || {{ include "barrier.isInjected" "object" }}
      {{- if not $prefix }}
      - {name: not-reviewed, expression: "object.metadata.?generation.orValue(0) != -1"}
      {{- end }}

  {{- $name := print $prefix "namespace.jobset-barrier.dev" }}
  - name: {{ $name }}
    {{- include "barrier.webhook" $kind | nindent 4 }}
    namespaceSelector:
      {{- include "barrier.namespaceSelector" (dict "name" $name "stored" $stored) | nindent 6 }}
    matchConditions:
      - name: left-to-its-namespace
        expression: >-
          {{ include "barrier.switch" "object" }} == 'absent' && !{{ include "barrier.isInjected" "object" }}
      {{- if not $prefix }}
      - {name: not-reviewed, expression: "object.metadata.?generation.orValue(0) != -1"}
      {{- end }}
  {{- end }}

  # Only warns: a JobSet with settings or a misspelt label has not opted in, though it looks as if it had.
  - name: inject-hints.jobset-barrier.dev
    {{- include "barrier.webhook" $inject | nindent 4 }}
    timeoutSeconds: 2
    matchConditions:
      - name: not-opted-in
        expression: >-
          {{ include "barrier.switch" "object" }} == 'absent' && !{{ include "barrier.isInjected" "object" }}
      - name: mentions-us
        expression: >-
          {{ include "barrier.settings" "object" }}.size() > 0
          || object.metadata.?labels.orValue({}).exists(key, key.startsWith('jobset-barrier.dev/'))

  - name: update.jobset-barrier.dev
    {{- include "barrier.webhook" (merge (dict "operation" "UPDATE") $refuse) | nindent 4 }}
    matchConditions:
      - name: touches-the-label-the-settings-or-the-injection
        expression: >-
          {{ include "barrier.isInjected" "oldObject" }}
          ? {{ include "barrier.switch" "object" }} != {{ include "barrier.switch" "oldObject" }}
          || ({{ include "barrier.settings" "object" }} + {{ include "barrier.settings" "oldObject" }}).exists(key,
          object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
          || {{ include "barrier.injection" "object" | replace "\n" "" }}
          != {{ include "barrier.injection" "oldObject" | replace "\n" "" }}
          : {{ include "barrier.switch" "object" }} == 'true' && {{ include "barrier.switch" "oldObject" }} != 'true'
