{{- if .Values.daemon.enabled }}
{{- $settings := include "smid.settings" . }}
{{- $port := include "smid.metricsPort" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: smid
  namespace: {{ .Release.Namespace }}
data:
  smid.toml: |
    {{- $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: smid
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smid}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.daemon.maxUnavailable }}
  # A daemon that refuses its settings exits at once, which stops the rollout.
  minReadySeconds: 20
  template:
    metadata:
      labels: {app.kubernetes.io/name: smid}
      annotations:
        checksum/settings: {{ sha256sum $settings | quote }}
        {{- $scraped := ternary (dict "prometheus.io/scrape" "true" "prometheus.io/port" $port) dict (ne $port "") }}
        {{- with mergeOverwrite $scraped (default dict .Values.daemon.podAnnotations) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: smid
      priorityClassName: {{ .Values.daemon.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.daemon.nodeSelector }}
      affinity:
        {{- include "smid.affinity" . | nindent 8 }}
      # A broken node is where smid is needed.
      tolerations:
        - operator: Exists
      hostPID: true # NVML names processes by the host's ids
      hostNetwork: true # for the kubelet's health endpoint, RDMA ports and udev's events
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 45
      containers:
        - name: smid
          {{- include "smid.image" . | nindent 10 }}
          args: [run]
          env:
            - name: SMID_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          {{- with $port }}
          ports:
            - {name: metrics, containerPort: {{ . }} }
          {{- end }}
          resources: {{ toJson .Values.daemon.resources }}
          securityContext:
            privileged: true # for /dev/kmsg and the GPUs, without claiming one
          volumeMounts:
            # The GPU Operator mounts its driver after smid has started.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            # A container's own /dev lacks the devices that appear later.
            - {name: dev, mountPath: /dev}
            - {name: state, mountPath: /var/lib/smid}
            - {name: socket, mountPath: /run/smid}
            - {name: settings, mountPath: /etc/smid, readOnly: true}
            {{- if .Values.secret }}
            - {name: secret, mountPath: /etc/smid-secrets, readOnly: true}
            {{- end }}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        # On the host, so that a repair goes on after its reboot.
        - {name: state, hostPath: {path: /var/lib/smid, type: DirectoryOrCreate}}
        - {name: socket, hostPath: {path: /run/smid, type: DirectoryOrCreate}}
        - {name: settings, configMap: {name: smid}}
        {{- with .Values.secret }}
        - {name: secret, secret: {secretName: {{ quote . }}, defaultMode: 256}}
        {{- end }}
{{- end }}
