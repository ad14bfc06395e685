{{- if or .Values.priorityQuota (contains "-gke." .Capabilities.KubeVersion.Version) }}
# It limits nothing. It only has to be there.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: smid-critical-pods
  namespace: {{ .Release.Namespace }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
