{{/* RBAC cannot say "its own node". A token that is bound to a pod or to a Node names one, and these policies use it. */}}
{{- define "smid.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: smid-daemon
      expression: request.userInfo.username == 'system:serviceaccount:{{ .namespace }}:smid'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
{{- end }}
{{- if .Values.admissionPolicy }}
{{ include "smid.policy" (dict "name" "smid-own-node" "namespace" .Release.Namespace) }}
    {{- range $name, $path := dict "labels" "metadata.?labels" "annotations" "metadata.?annotations" "spec" "?spec" "status" "?status" }}
    # The keys of {{ $name }} that the request adds, changes or removes.
    - name: {{ $name }}
      expression: >-
        [dyn(object.{{ $path }}.orValue(dyn({})))].map(now, [dyn(oldObject.{{ $path }}.orValue(dyn({})))].map(was,
          now.filter(key, !(key in was) || was[key] != now[key]) + was.filter(key, !(key in now)))[0])[0]
    {{- end }}
    {{- range $name, $path := dict "taints" "spec.?taints" "conditions" "status.?conditions" }}
    - name: {{ $name }}Now
      expression: object.?{{ $path }}.orValue([])
    - name: {{ $name }}Before
      expression: oldObject.?{{ $path }}.orValue([])
    {{- end }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  validations:
    - expression: variables.node != ''
      message: smid needs a token that is bound to its pod or to its Node
    - expression: object.metadata.name == variables.node
      message: smid may change only its own node
    - expression: >-
        variables.labels.all(key, key.startsWith('nvidia.com/gpu.deploy.') || (key.startsWith('smid.io/')
          && !(key in ['smid.io/pool', 'smid.io/owner', 'smid.io/exclusive', 'smid.io/leaf', 'smid.io/spine'])))
      message: smid may change only its own labels
    - expression: >-
        variables.annotations.all(key, (key.startsWith('smid.io/') && key != 'smid.io/daemon-sets') || key in [
          'hami.io/device-cordon', 'cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt'])
      message: smid may change only its own annotations
    # Never NoExecute, which would evict pods past their disruption budgets.
    - expression: >-
        variables.taintsNow.all(it, it in variables.taintsBefore || (it.key == 'smid.io/faulty' && it.effect == 'NoSchedule'))
        && variables.taintsBefore.all(it, it in variables.taintsNow
          || it.key in ['smid.io/faulty', 'startup-taint.cluster-autoscaler.kubernetes.io/smid', '{{ include "smid.startupTaint" . }}'])
      message: smid may change only its own taints
    - expression: >-
        variables.conditionsNow.all(it, it.type.startsWith('Smid') || it in variables.conditionsBefore)
        && variables.conditionsBefore.all(it, it.type.startsWith('Smid') || it in variables.conditionsNow)
      message: smid may change only its own conditions
    - expression: >-
        variables.spec.all(key, key in ['unschedulable', 'taints']) && variables.status.all(key, key == 'conditions')
        && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: smid may change no other field of its node
---
{{ include "smid.policy" (dict "name" "smid-own-leases" "namespace" .Release.Namespace) }}
    - name: name
      expression: "(object == null ? oldObject : object).metadata.name"
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [leases]}
  validations:
    - expression: variables.node != ''
      message: smid needs a token that is bound to its pod or to its Node
    # The heartbeat of a node with a very long name is named by a digest.
    - expression: >-
        variables.name == 'node-' + variables.node || variables.name.matches('^(cordon|repair|hourly)-(.+-)?[0-9]+$')
        || (size(variables.node) > 248 && variables.name.startsWith('node-'))
      message: smid may change only its own Leases
    # An hourly slot passes from node to node.
    - expression: >-
        (object == null || object.spec.?holderIdentity.orValue('') == variables.node)
        && (oldObject == null || oldObject.spec.?holderIdentity.orValue('') == variables.node
          || (object != null && variables.name.startsWith('hourly-')))
      message: smid may change only its own Leases
---
{{ include "smid.policy" (dict "name" "smid-own-events" "namespace" .Release.Namespace) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  validations:
    - expression: variables.node != ''
      message: smid needs a token that is bound to its pod or to its Node
    # An Event does not say where its pod runs, so one about a pod must at least name its sender.
    - expression: >-
        object.?source.?host.orValue('') == variables.node && (object.involvedObject.?kind.orValue('') == 'Pod'
          ? object.?reason.orValue('') == 'EvictedForRepair'
          : object.involvedObject.?kind.orValue('') == 'Node' && object.involvedObject.name == variables.node)
      message: smid may record events only of its own node and its evictions
---
{{ include "smid.policy" (dict "name" "smid-own-devices" "namespace" .Release.Namespace) }}
    - name: rule
      expression: "(object == null ? oldObject : object).spec"
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, DELETE], resources: [devicetaintrules]}
  validations:
    - expression: variables.node != ''
      message: smid needs a token that is bound to its pod or to its Node
    - expression: >-
        variables.rule.?deviceSelector.?driver.orValue('') == 'gpu.nvidia.com'
        && variables.rule.deviceSelector.?pool.orValue('') == variables.node
        && variables.rule.deviceSelector.?device.orValue('') != ''
      message: smid may withdraw only single GPUs of its own node
    - expression: variables.rule.taint.key == 'smid.io/faulty' && variables.rule.taint.effect == 'NoSchedule'
      message: smid may use only its own taint
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-requests
spec:
  policyName: smid-requests
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-requests
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }} }
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [podtemplates]}
  variables:
    - name: notes
      expression: "(object == null ? oldObject : object).template.?metadata.?annotations.orValue({})"
    - name: answer
      expression: request.operation == 'CREATE' && object.metadata.name.endsWith('-answer')
  validations:
    - expression: >-
        request.operation != 'UPDATE' || object.template == oldObject.template
        || variables.notes[?'smid.io/user'].orValue(request.userInfo.username) == request.userInfo.username
      message: a command must name its own sender
    - expression: >-
        !variables.answer || authorizer.group('').resource('nodes').subresource('status').check('patch').allowed()
      message: only a daemon may answer
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:smid' || ((variables.answer || request.operation == 'DELETE')
          && variables.notes[?'smid.io/node'].orValue('-')
            == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0])
      message: smid may only take and answer its own node's requests
{{- end }}
