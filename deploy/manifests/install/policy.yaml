# Generated from the chart by "make generate".
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: jobset-barrier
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
        resources: [nodes, configmaps, mutatingwebhookconfigurations, services, serviceaccounts, deployments, networkpolicies, roles, rolebindings, clusterroles, clusterrolebindings]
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
      expression: request.userInfo.username in ['system:serviceaccount:jobset-barrier:jobset-barrier', 'system:serviceaccount:jobset-barrier:jobset-barrier-retiring']
  variables:
    - {name: kind, expression: request.resource.resource}
    - {name: updated, expression: "request.operation == 'UPDATE' ? variables.kind : ''"}
    - {name: created, expression: "request.operation == 'CREATE' ? variables.kind : ''"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: asksForNodes
      expression: >-
        (request.operation == 'CREATE' ? variables.new : variables.old).metadata.?labels[?'jobset-barrier.dev/asks-for'].hasValue()
    - name: newLabels
      expression: variables.new.metadata.?labels.orValue({})
    - name: newAnnotations
      expression: variables.new.metadata.?annotations.orValue({})
    - name: oldLabels
      expression: variables.old.metadata.?labels.orValue({})
    - name: oldAnnotations
      expression: variables.old.metadata.?annotations.orValue({})
  validations:
    # force-delete-after also applies to a pod in mode skip, once that is terminating.
    - message: jobset-barrier may change or delete only the pods and Jobs that have its agent, and its placeholders
      expression: >-
        !(variables.kind in ['pods', 'jobs']) || variables.created != ''
        || (variables.kind == 'pods' ? variables.old.spec : variables.old.spec.template.spec).?volumes.orValue([]).exists(v, v.name == 'jobset-barrier-config')
        || variables.kind == 'pods' && has(variables.old.metadata.deletionTimestamp) && 'jobset.sigs.k8s.io/jobset-uid' in variables.oldLabels
        || request.operation == 'DELETE' && request.namespace == 'jobset-barrier' && variables.asksForNodes
    - message: jobset-barrier may change only its own labels and annotations, and take a pod out of its Job or of DNS
      expression: >-
        variables.updated == ''
        && variables.newAnnotations.all(k, k.startsWith('jobset-barrier.dev/') || variables.kind == 'pods' && k.startsWith('autoscaling.x-k8s.io/') || k in variables.oldAnnotations && variables.newAnnotations[k] == variables.oldAnnotations[k]) && variables.oldAnnotations.all(k, k.startsWith('jobset-barrier.dev/') || variables.kind == 'pods' && k.startsWith('autoscaling.x-k8s.io/') || k in variables.newAnnotations)
    # An owner that does not exist would have the object deleted.
    - message: jobset-barrier may not change this object's owners or finalizers
      expression: >-
        !(variables.updated in ['nodes', 'configmaps', 'mutatingwebhookconfigurations'])
        || variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences
        && variables.new.metadata.?finalizers == variables.old.metadata.?finalizers
    - message: jobset-barrier may change a pod's spec only to lift its gate and say where it goes
      expression: >-
        variables.updated != 'pods' || variables.new.spec == variables.old.spec
        || variables.old.spec.?schedulingGates.orValue([]).exists(g, g.name == 'jobset-barrier.dev/admission')
        && variables.old.spec.schedulingGates.filter(g, g.name != 'jobset-barrier.dev/admission') == variables.new.spec.?schedulingGates.orValue([])
        && variables.new.spec.?tolerations.orValue([]).all(t, t.?key.orValue('') in ['jobset-barrier.dev/owner', 'status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier'] + ['cloud.google.com/gke-queued'] || t in variables.old.spec.?tolerations.orValue([]))
        && variables.new.spec.all(k, k in ['schedulingGates', 'nodeSelector', 'tolerations', 'affinity'] || k in variables.old.spec && variables.new.spec[k] == variables.old.spec[k]) && variables.old.spec.all(k, k in ['schedulingGates', 'nodeSelector', 'tolerations', 'affinity'] || k in variables.new.spec)
    - message: jobset-barrier may change only the deadline in a Job's spec
      expression: >-
        variables.updated != 'jobs'
        || variables.new.spec.all(k, k == 'activeDeadlineSeconds' || k in variables.old.spec && variables.new.spec[k] == variables.old.spec[k]) && variables.old.spec.all(k, k == 'activeDeadlineSeconds' || k in variables.new.spec)
    - message: jobset-barrier may change only its own taints in a node's spec
      expression: >-
        variables.updated != 'nodes'
        || variables.new.spec.?taints.orValue([]).filter(t, !(t.key in ['jobset-barrier.dev/owner', 'status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier'] || t.key == 'alpha.jobset.sigs.k8s.io/no-schedule' && t.?value.orValue('') == 'jobset-barrier'))
        == variables.old.spec.?taints.orValue([]).filter(t, !(t.key in ['jobset-barrier.dev/owner', 'status-taint.cluster-autoscaler.kubernetes.io/jobset-barrier'] || t.key == 'alpha.jobset.sigs.k8s.io/no-schedule' && t.?value.orValue('') == 'jobset-barrier'))
        && variables.new.spec.all(k, k == 'taints' || k in variables.old.spec && variables.new.spec[k] == variables.old.spec[k]) && variables.old.spec.all(k, k == 'taints' || k in variables.new.spec)
    - message: jobset-barrier may change only its own keys in a ConfigMap
      expression: >-
        variables.updated != 'configmaps'
        || variables.new.?data.orValue({}).all(k, k in ['server', 'server-name', 'ca.crt'] || k in variables.old.?data.orValue({}) && variables.new.?data.orValue({})[k] == variables.old.?data.orValue({})[k]) && variables.old.?data.orValue({}).all(k, k in ['server', 'server-name', 'ca.crt'] || k in variables.new.?data.orValue({}))
        && variables.new.all(k, k in ['metadata', 'data'] || k in variables.old && variables.new[k] == variables.old[k]) && variables.old.all(k, k in ['metadata', 'data'] || k in variables.new)
    - message: jobset-barrier may change only the CA and the path of its webhooks
      expression: >-
        variables.updated != 'mutatingwebhookconfigurations'
        || variables.new.?webhooks.orValue([]).map(w, w.name) == variables.old.webhooks.map(w, w.name)
        && variables.new.webhooks.all(w, variables.old.webhooks.all(o, o.name != w.name
        || w.all(k, k == 'clientConfig' || k in o && w[k] == o[k]) && o.all(k, k == 'clientConfig' || k in w) && has(w.clientConfig.service)
        && w.clientConfig.service.all(k, k == 'path' || k in o.clientConfig.service && w.clientConfig.service[k] == o.clientConfig.service[k]) && o.clientConfig.service.all(k, k == 'path' || k in w.clientConfig.service)))
    - message: the retiring jobset-barrier may only give its own objects an owner
      expression: >-
        !(variables.updated in ['services', 'serviceaccounts', 'deployments', 'networkpolicies', 'roles', 'rolebindings', 'clusterroles', 'clusterrolebindings'])
        || variables.new.all(k, k == 'metadata' || k in variables.old && variables.new[k] == variables.old[k]) && variables.old.all(k, k == 'metadata' || k in variables.new)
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
  name: jobset-barrier
spec:
  policyName: jobset-barrier
  validationActions: [Deny]
