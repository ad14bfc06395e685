# All that `smid scorer` needs. It writes nothing.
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
  # Namespaces, for the label smid.io/owner.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [list, watch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid-scorer
  namespace: smid
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid-scorer}
subjects:
  - {kind: ServiceAccount, name: smid-scorer, namespace: smid}
