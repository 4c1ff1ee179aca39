{{/*
RBAC cannot name a field, or objects by what they hold. This narrows the rights of the server to what it uses.
Like the CRDs it stays after an uninstall, as it also binds the server that retires.
*/}}

{{/* CEL: the maps in the first two expressions differ at most in the keys for which the third holds of `k`. */}}
{{- define "barrier.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $free := index . 2 -}}
{{ $new }}.all(k, {{ $free }} || k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k]) && {{ $old }}.all(k, {{ $free }} || k in {{ $new }})
{{- end }}

{{- define "barrier.policyMetadata" -}}
name: jobset-barrier
annotations:
  helm.sh/resource-policy: keep
{{- with include "barrier.addedLabels" (list 2 .Values.commonLabels) }}
labels:{{ . }}
{{- end }}
{{- end }}

{{- $account := printf "system:serviceaccount:%s:jobset-barrier" .Release.Namespace }}
{{- $isOurs := "k.startsWith('jobset-barrier.dev/')" }}
{{- $taints := "['jobset-barrier.dev/owner', 'status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier']" }}
{{- $theirs := printf "filter(t, !(t.key in %s || t.key == 'alpha.jobset.sigs.k8s.io/no-schedule' && t.?value.orValue('') == 'jobset-barrier'))" $taints }}
{{- $gate := "'jobset-barrier.dev/admission'" }}
{{- $retiring := "services, serviceaccounts, deployments, networkpolicies, roles, rolebindings, clusterroles, clusterrolebindings" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "barrier.policyMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", batch]
        apiVersions: [v1]
        resources: [pods, jobs]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: ["", admissionregistration.k8s.io, apps, networking.k8s.io, rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [nodes, configmaps, mutatingwebhookconfigurations, {{ $retiring }}]
        operations: [UPDATE]
      - apiGroups: ["", coordination.k8s.io]
        apiVersions: [v1]
        resources: [secrets, leases, podtemplates]
        operations: [CREATE]
      - apiGroups: [autoscaling.x-k8s.io]
        apiVersions: ["*"]
        resources: [provisioningrequests]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: by-the-server
      expression: request.userInfo.username in ['{{ $account }}', '{{ $account }}-retiring']
  variables:
    - {name: kind, expression: request.resource.resource}
    - {name: updated, expression: "request.operation == 'UPDATE' ? variables.kind : ''"}
    - {name: created, expression: "request.operation == 'CREATE' ? variables.kind : ''"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: asksForNodes
      expression: >-
        (request.operation == 'CREATE' ? variables.new : variables.old).metadata.?labels[?'jobset-barrier.dev/asks-for'].hasValue()
    {{- range $age := list "new" "old" }}
    {{- range $field := list "labels" "annotations" }}
    - name: {{ $age }}{{ title $field }}
      expression: variables.{{ $age }}.metadata.?{{ $field }}.orValue({})
    {{- end }}
    {{- end }}
  validations:
    # force-delete-after also applies to a pod in mode skip, once that is terminating.
    - message: jobset-barrier may change or delete only the pods and Jobs that have its agent, and its placeholders
      expression: >-
        !(variables.kind in ['pods', 'jobs']) || variables.created != ''
        || (variables.kind == 'pods' ? variables.old.spec : variables.old.spec.template.spec).?volumes.orValue([]).exists(v, v.name == 'jobset-barrier-config')
        || variables.kind == 'pods' && has(variables.old.metadata.deletionTimestamp) && 'jobset.sigs.k8s.io/jobset-uid' in variables.oldLabels
        || request.operation == 'DELETE' && request.namespace == '{{ .Release.Namespace }}' && variables.asksForNodes

    - message: jobset-barrier may change only its own labels and annotations, and take a pod out of its Job or of DNS
      expression: >-
        variables.updated == ''
        || {{ include "barrier.sameBut" (list "variables.newLabels" "variables.oldLabels" (print $isOurs " && variables.kind == 'nodes' || k == 'alpha.jobset.sigs.k8s.io/namespaced-job' && variables.kind == 'nodes' || k == 'app.kubernetes.io/managed-by' && variables.kind == 'configmaps' || variables.kind == 'pods' && !(k in variables.newLabels) && k in ['controller-uid', 'batch.kubernetes.io/controller-uid', 'jobset.sigs.k8s.io/jobset-name']")) }}
        && {{ include "barrier.sameBut" (list "variables.newAnnotations" "variables.oldAnnotations" (print $isOurs " || variables.kind == 'pods' && k.startsWith('autoscaling.x-k8s.io/')")) }}

    # An owner that does not exist would have the object deleted.
    - message: jobset-barrier may not change this object's owners or finalizers
      expression: >-
        !(variables.updated in ['nodes', 'configmaps', 'mutatingwebhookconfigurations'])
        || variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences
        && variables.new.metadata.?finalizers == variables.old.metadata.?finalizers

    - message: jobset-barrier may change a pod's spec only to lift its gate and say where it goes
      expression: >-
        variables.updated != 'pods' || variables.new.spec == variables.old.spec
        || variables.old.spec.?schedulingGates.orValue([]).exists(g, g.name == {{ $gate }})
        && variables.old.spec.schedulingGates.filter(g, g.name != {{ $gate }}) == variables.new.spec.?schedulingGates.orValue([])
        && variables.new.spec.?tolerations.orValue([]).all(t, t.?key.orValue('') in {{ $taints }} + ['cloud.google.com/gke-queued'] || t in variables.old.spec.?tolerations.orValue([]))
        && {{ include "barrier.sameBut" (list "variables.new.spec" "variables.old.spec" "k in ['schedulingGates', 'nodeSelector', 'tolerations', 'affinity']") }}

    - message: jobset-barrier may change only the deadline in a Job's spec
      expression: >-
        variables.updated != 'jobs'
        || {{ include "barrier.sameBut" (list "variables.new.spec" "variables.old.spec" "k == 'activeDeadlineSeconds'") }}

    - message: jobset-barrier may change only its own taints in a node's spec
      expression: >-
        variables.updated != 'nodes'
        || variables.new.spec.?taints.orValue([]).{{ $theirs }}
        == variables.old.spec.?taints.orValue([]).{{ $theirs }}
        && {{ include "barrier.sameBut" (list "variables.new.spec" "variables.old.spec" "k == 'taints'") }}

    - message: jobset-barrier may change only its own keys in a ConfigMap
      expression: >-
        variables.updated != 'configmaps'
        || {{ include "barrier.sameBut" (list "variables.new.?data.orValue({})" "variables.old.?data.orValue({})" "k in ['server', 'server-name', 'ca.crt']") }}
        && {{ include "barrier.sameBut" (list "variables.new" "variables.old" "k in ['metadata', 'data']") }}

    - message: jobset-barrier may change only the CA and the path of its webhooks
      expression: >-
        variables.updated != 'mutatingwebhookconfigurations'
        || variables.new.?webhooks.orValue([]).map(w, w.name) == variables.old.webhooks.map(w, w.name)
        && variables.new.webhooks.all(w, variables.old.webhooks.all(o, o.name != w.name
        || {{ include "barrier.sameBut" (list "w" "o" "k == 'clientConfig'") }} && has(w.clientConfig.service)
        && {{ include "barrier.sameBut" (list "w.clientConfig.service" "o.clientConfig.service" "k == 'path'") }}))

    - message: the retiring jobset-barrier may only give its own objects an owner
      expression: >-
        !(variables.updated in ['{{ replace ", " "', '" $retiring }}'])
        || {{ include "barrier.sameBut" (list "variables.new" "variables.old" "k == 'metadata'") }}

    # Other webhooks may add to a placeholder, so this names what it must not have.
    - message: jobset-barrier may create no pod but a placeholder, with no privilege, account, Secret or host's file
      expression: >-
        variables.created != 'pods' || variables.asksForNodes
        && variables.new.spec.?serviceAccountName.orValue('default') == 'default'
        && !['nodeName', 'hostNetwork', 'hostPID', 'hostIPC'].exists(k, k in variables.new.spec)
        && variables.new.spec.?priority.orValue(0) < 0
        && variables.new.spec.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.configMap) || has(v.downwardAPI)
        || has(v.projected) && v.projected.?sources.orValue([]).all(s, !has(s.secret)))
        && (variables.new.spec.containers + variables.new.spec.?initContainers.orValue([])).all(c,
        !c.?securityContext.?privileged.orValue(false) && !c.?securityContext.?capabilities.?add.hasValue()
        && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue()) && c.?envFrom.orValue([]).all(e, !has(e.secretRef)))

    - message: jobset-barrier may create no Secret but that of its CA
      expression: >-
        variables.created != 'secrets' || request.name == 'jobset-barrier-ca' && variables.new.type == 'kubernetes.io/tls'

    - message: jobset-barrier may create no Lease but its own
      expression: variables.created != 'leases' || request.name == 'jobset-barrier'

    - message: jobset-barrier may create or delete only the ProvisioningRequests and PodTemplates that have its label
      expression: >-
        !(variables.kind in ['provisioningrequests', 'podtemplates']) || variables.asksForNodes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "barrier.policyMetadata" . | nindent 2 }}
spec:
  policyName: jobset-barrier
  validationActions: [Deny]
