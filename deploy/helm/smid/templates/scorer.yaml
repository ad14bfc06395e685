{{- if .Values.scorer.enabled }}
{{- $scorer := .Values.scorer }}
{{- if and $scorer.verifyClients (not $scorer.tlsSecret) }}{{ fail "scorer.verifyClients needs scorer.tlsSecret" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
---
# The scorer only reads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: smid-scorer
rules:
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
  - {kind: ServiceAccount, name: smid-scorer, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: smid-scorer}
subjects:
  - {kind: ServiceAccount, name: smid-scorer, namespace: {{ .Release.Namespace }} }
---
apiVersion: v1
kind: Service
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
spec:
  {{- with $scorer.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {app.kubernetes.io/name: smid-scorer}
  ports:
    - {name: scorer, port: 9836, targetPort: scorer}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
spec:
  # Never two: each would plan a gang without knowing of the other's plan. While there is none, pods still schedule.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: smid-scorer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: smid-scorer}
    spec:
      serviceAccountName: smid-scorer
      priorityClassName: {{ $scorer.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson $scorer.nodeSelector }}
      tolerations: {{ toJson $scorer.tolerations }}
      containers:
        - name: scorer
          {{- include "smid.image" . | nindent 10 }}
          args:
            - scorer
            - --listen=0.0.0.0:9836
            - --namespace={{ .Release.Namespace }}
            - --policy={{ $scorer.policy }}
            - --cpu-reserve={{ int $scorer.cpuReserve }}
            {{- if $scorer.tlsSecret }}
            - --tls-cert=/etc/smid-tls/tls.crt
            - --tls-key=/etc/smid-tls/tls.key
            {{- end }}
            {{- if $scorer.verifyClients }}
            - --tls-client-ca=/etc/smid-tls/ca.crt
            {{- end }}
          ports:
            - {name: scorer, containerPort: 9836}
          readinessProbe:
            {{- if $scorer.verifyClients }}
            tcpSocket: {port: scorer} # the kubelet has no certificate to show
            {{- else }}
            httpGet: {path: /readyz, port: scorer, scheme: {{ if $scorer.tlsSecret }}HTTPS{{ else }}HTTP{{ end }} }
            {{- end }}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $scorer.resources }}
          {{- include "smid.unprivileged" . | nindent 10 }}
          {{- with $scorer.tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/smid-tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ quote . }} }}
          {{- end }}
{{- end }}
