{{- if .Values.scorer.enabled }}
{{- $scorer := .Values.scorer }}
{{- if and $scorer.verifyClients (not $scorer.tlsSecret) }}{{ fail "scorer.verifyClients needs scorer.tlsSecret" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: smid-scorer
rules:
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
  {{- if .Values.admissionPolicy }}
  # For its marks on exclusive nodes, to which the policy smid-scorer-marks confines it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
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
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [smid-exclusive-nodes]
    verbs: [list, watch{{ if .Values.admissionPolicy }}, patch{{ end }}]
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
  # A scheduler stays with one replica, which has its gangs' plans. The others follow the cluster, and stand by.
  sessionAffinity: ClientIP
  ports:
    - {name: scorer, port: 9836, targetPort: scorer}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ $scorer.replicas | default 2 }}
  {{- if $scorer.verifyClients }}
  # Its probes then see only the port, which is open while it still reads the cluster.
  minReadySeconds: 120
  {{- end }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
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
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: smid-scorer}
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
          {{- range $probe := list (list "readinessProbe" "/readyz" 2) (list "livenessProbe" "/healthz" 30) }}
          {{ index $probe 0 }}:
            {{- if $scorer.verifyClients }}
            tcpSocket: {port: scorer} # the kubelet has no certificate to show
            {{- else }}
            httpGet: {path: {{ index $probe 1 }}, port: scorer, scheme: {{ if $scorer.tlsSecret }}HTTPS{{ else }}HTTP{{ end }} }
            {{- end }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ index $probe 2 }}
          {{- end }}
          # It answers until the Service has stopped sending schedulers to it.
          lifecycle: {preStop: {sleep: {seconds: 5} } }
          resources: {{ toJson $scorer.resources }}
          {{- include "smid.unprivileged" . | nindent 10 }}
          {{- with $scorer.tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/smid-tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ quote . }} }}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: smid-scorer
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: smid-scorer}
{{- end }}
