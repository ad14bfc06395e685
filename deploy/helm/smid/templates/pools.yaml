{{- if and .Values.scorer.enabled .Values.admissionPolicy }}
# Keeps strangers' pods off exclusive nodes, whoever places them and whether or not a scorer runs.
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
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "{{ .Release.Namespace }}"]}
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
    # The scorer lists them on the node. A generated name ends in five random characters.
    - name: ofDaemonSet
      expression: >-
        size(object.metadata.name) > 5
        && request.namespace + '/' + object.metadata.name.substring(0, size(object.metadata.name) - 5)
          in params.metadata.?annotations[?'smid.io/daemon-sets'].orValue('').split(' ')
    # Its kubelet, for a static pod; or a pod that runs there already, such as the GPU Operator's validator.
    - name: fromTheNode
      expression: >-
        request.userInfo.username == 'system:node:' + params.metadata.name
        || params.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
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
---
# Confines the scorer to its taint and its annotation, on nodes that are exclusive or were.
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
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:smid-scorer'
  variables:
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
        !(oldObject.metadata.?labels[?'smid.io/pool'].orValue('') in ['', 'public', 'pooled'])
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
        && object.metadata.?labels == oldObject.metadata.?labels
        && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the scorer may change only its own taint and annotation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: smid-scorer-marks
spec:
  policyName: smid-scorer-marks
  validationActions: [Deny]
{{- end }}
