# All that smid needs in a cluster. If `kubernetes.namespace` is not `smid`, change it here too.
# RBAC cannot confine an account to one node: the admission policy in deploy/helm does.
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
  # Drains. smid lists only its own node's pods, and cannot delete any.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Whether a node that advertises no nvidia.com/gpu has moved to DRA.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list]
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
# A node's Events live in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid-events}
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
