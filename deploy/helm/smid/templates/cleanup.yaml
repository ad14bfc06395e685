{{/* It runs after the daemons have lost their permissions, so that none can put a mark back. */}}
{{- define "smid.cleanupHook" -}}
name: smid-cleanup
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.cleanup }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "smid.cleanupHook" 0 | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "smid.cleanupHook" 0 | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "smid.cleanupHook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: smid-cleanup}
subjects:
  - {kind: ServiceAccount, name: smid-cleanup, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "smid.cleanupHook" 0 | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "smid.cleanupHook" 1 | nindent 2 }}
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid-cleanup}
subjects:
  - {kind: ServiceAccount, name: smid-cleanup, namespace: {{ .Release.Namespace }} }
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "smid.cleanupHook" 0 | nindent 2 }}
  namespace: {{ .Release.Namespace }}
data:
  smid.toml: |
    [kubernetes]
    namespace = {{ quote .Release.Namespace }}
    startup_taint = {{ include "smid.startupTaint" . | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "smid.cleanupHook" 2 | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  backoffLimit: 4
  template:
    spec:
      serviceAccountName: smid-cleanup
      restartPolicy: Never
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      # smid may have cordoned the only node. An unreachable one is still avoided.
      tolerations:
        - {operator: Exists, key: node.kubernetes.io/unschedulable}
        - {operator: Exists, key: node-role.kubernetes.io/control-plane}
        - {operator: Exists, key: nvidia.com/gpu}
        - {operator: Exists, key: smid.io/faulty}
        - {operator: Exists, key: startup-taint.cluster-autoscaler.kubernetes.io/smid}
        {{- with include "smid.startupTaint" . }}
        - {operator: Exists, key: {{ quote . }} }
        {{- end }}
      containers:
        - name: leave
          {{- include "smid.image" . | nindent 10 }}
          args: [leave, --all, --force]
          {{- include "smid.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/smid, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: smid-cleanup}}
{{- end }}
