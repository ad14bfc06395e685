# All that `smid scorer` needs, and the policies for exclusive pools. The Helm chart makes the same.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: smid-scorer
  namespace: smid
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: smid-scorer
rules:
  # Namespaces, for the labels smid.io/owner and smid.io/any-pool.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch]
  # For its marks on exclusive nodes, to which the policy smid-scorer-marks confines it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: smid-scorer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smid-scorer}
subjects:
  - {kind: ServiceAccount, name: smid-scorer, namespace: smid}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid-scorer
  namespace: smid
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [smid-exclusive-nodes]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid-scorer
  namespace: smid
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid-scorer}
subjects:
  - {kind: ServiceAccount, name: smid-scorer, namespace: smid}
---
# The scorer lists the exclusive nodes in its annotations. It has no rights, and is no ConfigMap because an API server
# stops following those for good once the last policy that reads one is deleted, as by a reinstallation.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: smid-exclusive-nodes
  namespace: smid
automountServiceAccountToken: false
---
# Keeps strangers' pods off the listed nodes, whoever places them and whether or not a scorer runs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-scorer-listed-pools
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, pods/binding, bindings]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "smid"]}
        - {key: smid.io/any-pool, operator: NotIn, values: ["true"]}
  matchConditions:
    - name: to-a-node
      expression: params != null && (request.kind.kind == 'Binding' || has(dyn(object).spec.nodeName))
  variables:
    - name: node
      expression: "string(request.kind.kind == 'Binding' ? dyn(object).target.name : dyn(object).spec.nodeName)"
    - name: listed
      expression: params.metadata.?annotations[?'smid.io/nodes'].orValue('')
    - name: owned
      expression: >-
        [request.namespace, namespaceObject.metadata.labels[?'smid.io/owner'].orValue('')].exists(
          owner, owner != '' && variables.listed.contains(' ' + variables.node + '=' + owner + ' '))
    # A generated name ends in five random characters.
    - name: ofDaemonSet
      expression: >-
        size(object.metadata.name) > 5
        && request.namespace + '/' + object.metadata.name.substring(0, size(object.metadata.name) - 5)
          in params.metadata.?annotations[?'smid.io/daemon-sets'].orValue('').split(' ')
    # Made by its kubelet, or by a pod that runs there, such as the GPU Operator's validator. Not bound by one.
    - name: fromTheNode
      expression: >-
        request.kind.kind == 'Pod' && (request.userInfo.username == 'system:node:' + variables.node
          || variables.node in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]))
  validations:
    - expression: >-
        !variables.listed.contains(' ' + variables.node + '=')
        || variables.owned || variables.ofDaemonSet || variables.fromTheNode
      messageExpression: "'smid: node ' + variables.node + ' is exclusive to another owner'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-scorer-listed-pools
spec:
  policyName: smid-scorer-listed-pools
  validationActions: [Deny]
  paramRef: {name: smid-exclusive-nodes, namespace: "smid", parameterNotFoundAction: Allow}
---
# The same for exclusive nodes that no scorer has listed yet. It runs once for each of them, for every pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-scorer-pools
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, pods/binding, bindings]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "smid"]}
        - {key: smid.io/any-pool, operator: NotIn, values: ["true"]}
  matchConditions:
    - name: to-this-node
      expression: >-
        params != null && params.metadata.name == (request.kind.kind == 'Binding'
          ? dyn(object).target.name : dyn(object).spec.?nodeName.orValue(''))
  variables:
    - name: owner
      expression: params.metadata.labels[?'smid.io/owner'].orValue('')
    - name: owned
      expression: >-
        variables.owner != '' && variables.owner in
          [request.namespace, namespaceObject.metadata.labels[?'smid.io/owner'].orValue('')]
    - name: ofDaemonSet
      expression: >-
        size(object.metadata.name) > 5
        && request.namespace + '/' + object.metadata.name.substring(0, size(object.metadata.name) - 5)
          in params.metadata.?annotations[?'smid.io/daemon-sets'].orValue('').split(' ')
    - name: fromTheNode
      expression: >-
        request.kind.kind == 'Pod' && (request.userInfo.username == 'system:node:' + params.metadata.name
          || params.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]))
  validations:
    - expression: variables.owned || variables.ofDaemonSet || variables.fromTheNode
      messageExpression: "'smid: node ' + params.metadata.name + ' is exclusive to another owner'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-scorer-pools
spec:
  policyName: smid-scorer-pools
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions:
        - {key: smid.io/pool, operator: Exists}
        - {key: smid.io/pool, operator: NotIn, values: ["", public, pooled]}
        - {key: smid.io/exclusive, operator: DoesNotExist}
---
# Confines the scorer to its taint, label and annotation, on nodes that are exclusive or were.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: smid-scorer-marks
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: scorer
      expression: request.userInfo.username == 'system:serviceaccount:smid:smid-scorer'
  variables:
    - name: labelsNow
      expression: object.metadata.?labels.orValue({})
    - name: labelsBefore
      expression: oldObject.metadata.?labels.orValue({})
    - name: notesNow
      expression: object.metadata.?annotations.orValue({})
    - name: notesBefore
      expression: oldObject.metadata.?annotations.orValue({})
    - name: taintsNow
      expression: object.spec.?taints.orValue([])
    - name: taintsBefore
      expression: oldObject.spec.?taints.orValue([])
  validations:
    - expression: >-
        !(variables.labelsBefore[?'smid.io/pool'].orValue('') in ['', 'public', 'pooled'])
        || 'smid.io/exclusive' in variables.labelsBefore
        || 'smid.io/daemon-sets' in variables.notesBefore || variables.taintsBefore.exists(it, it.key == 'smid.io/exclusive')
      message: the scorer may change only exclusive nodes
      reason: Forbidden
    - expression: >-
        variables.notesNow.all(key, key == 'smid.io/daemon-sets' || variables.notesBefore[?key] == variables.notesNow[?key])
        && variables.notesBefore.all(key, key == 'smid.io/daemon-sets' || key in variables.notesNow)
        && variables.taintsNow.filter(it, it.key != 'smid.io/exclusive' || it.effect != 'PreferNoSchedule')
          == variables.taintsBefore.filter(it, it.key != 'smid.io/exclusive')
        && dyn(object.spec).all(key, key == 'taints' || dyn(oldObject.spec)[?key] == dyn(object.spec)[?key])
        && dyn(oldObject.spec).all(key, key == 'taints' || key in dyn(object.spec))
        && variables.labelsNow.all(key, key == 'smid.io/exclusive' || variables.labelsBefore[?key] == variables.labelsNow[?key])
        && variables.labelsBefore.all(key, key == 'smid.io/exclusive' || key in variables.labelsNow)
        && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the scorer may change only its own taint, label and annotation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-scorer-marks
spec:
  policyName: smid-scorer-marks
  validationActions: [Deny]
