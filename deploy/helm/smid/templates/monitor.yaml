{{- if and .Values.daemon.enabled (include "smid.metricsPort" .) }}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: smid
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.metrics.monitorLabels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smid}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Capabilities.APIVersions.Has "monitoring.googleapis.com/v1/PodMonitoring" }}
---
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  name: smid
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smid}
  endpoints:
    - {port: metrics, interval: 30s}
{{- end }}
{{- end }}
