# All that smid needs in a cluster, and the admission policies that confine each token to the Node that it is bound to.
# If you change `kubernetes.namespace` or `kubernetes.startup_taint`, change them here too.
apiVersion: v1
kind: Namespace
metadata:
  name: smid
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: smid
  namespace: smid
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: smid
rules:
  # smid lists and watches only its own node, by name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Drains, and DaemonSets' pods that hold a GPU open. It lists only its own node's pods, and cannot delete any.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The GPUs that NVIDIA's DRA driver publishes for its node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
  # Which GPUs a pod has, so that a drain spares the others' pods.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # Withdrawing one GPU.
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list, watch, create, delete]
  # On its node, and on each pod that it evicts.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: smid
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smid}
subjects:
  - {kind: ServiceAccount, name: smid, namespace: smid}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid
  namespace: smid
rules:
  # Budget slots and heartbeats.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, update, patch, delete]
  # The cluster-wide switch.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [smid-pause]
    verbs: [list, watch]
  # Requests from `--node`, and their answers. Without `patch`, no node can give a command.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid
  namespace: smid
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid}
subjects:
  - {kind: ServiceAccount, name: smid, namespace: smid}
---
# The kubelet check reads the age of the kubelet's own Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid-kubelet-lease
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid-kubelet-lease
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid-kubelet-lease}
subjects:
  - {kind: ServiceAccount, name: smid, namespace: smid}
---
# For people, and bound to nobody. `smid fleet` reads Nodes, so bind this with either Role below.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: smid-viewer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
# `smid fleet`, and `status`, `explain` and `report` with --node.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid-viewer
  namespace: smid
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [watch, create, delete]
---
# Every command with --node too: `patch` is what makes a request a command.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid-operator
  namespace: smid
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [watch, create, patch, delete]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-own-node
spec:
  failurePolicy: Fail
  matchConditions:
    - name: smid-daemon
      expression: request.userInfo.username == 'system:serviceaccount:smid:smid'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    # The keys of annotations that the request adds, changes or removes.
    - name: annotations
      expression: >-
        [dyn(object.metadata.?annotations.orValue(dyn({})))].map(now, [dyn(oldObject.metadata.?annotations.orValue(dyn({})))].map(was,
          now.filter(key, !(key in was) || was[key] != now[key]) + was.filter(key, !(key in now)))[0])[0]
    # The keys of labels that the request adds, changes or removes.
    - name: labels
      expression: >-
        [dyn(object.metadata.?labels.orValue(dyn({})))].map(now, [dyn(oldObject.metadata.?labels.orValue(dyn({})))].map(was,
          now.filter(key, !(key in was) || was[key] != now[key]) + was.filter(key, !(key in now)))[0])[0]
    # The keys of spec that the request adds, changes or removes.
    - name: spec
      expression: >-
        [dyn(object.?spec.orValue(dyn({})))].map(now, [dyn(oldObject.?spec.orValue(dyn({})))].map(was,
          now.filter(key, !(key in was) || was[key] != now[key]) + was.filter(key, !(key in now)))[0])[0]
    # The keys of status that the request adds, changes or removes.
    - name: status
      expression: >-
        [dyn(object.?status.orValue(dyn({})))].map(now, [dyn(oldObject.?status.orValue(dyn({})))].map(was,
          now.filter(key, !(key in was) || was[key] != now[key]) + was.filter(key, !(key in now)))[0])[0]
    - name: conditionsNow
      expression: object.?status.?conditions.orValue([])
    - name: conditionsBefore
      expression: oldObject.?status.?conditions.orValue([])
    - name: taintsNow
      expression: object.?spec.?taints.orValue([])
    - name: taintsBefore
      expression: oldObject.?spec.?taints.orValue([])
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
          || it.key in ['smid.io/faulty', 'startup-taint.cluster-autoscaler.kubernetes.io/smid', 'smid.io/starting'])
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-own-leases
spec:
  failurePolicy: Fail
  matchConditions:
    - name: smid-daemon
      expression: request.userInfo.username == 'system:serviceaccount:smid:smid'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-own-events
spec:
  failurePolicy: Fail
  matchConditions:
    - name: smid-daemon
      expression: request.userInfo.username == 'system:serviceaccount:smid:smid'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-own-devices
spec:
  failurePolicy: Fail
  matchConditions:
    - name: smid-daemon
      expression: request.userInfo.username == 'system:serviceaccount:smid:smid'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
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
  name: smid-own-node
spec:
  policyName: smid-own-node
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-own-leases
spec:
  policyName: smid-own-leases
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-own-events
spec:
  policyName: smid-own-events
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-own-devices
spec:
  policyName: smid-own-devices
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-requests
spec:
  policyName: smid-requests
  validationActions: [Deny]
---
# Nobody signs a command with another's name, and only the node itself answers.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-requests
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: smid}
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
        request.userInfo.username != 'system:serviceaccount:smid:smid' || ((variables.answer || request.operation == 'DELETE')
          && variables.notes[?'smid.io/node'].orValue('-')
            == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0])
      message: smid may only take and answer its own node's requests
