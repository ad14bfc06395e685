{{/* The site's settings with the chart's own over them, as TOML. */}}
{{- define "smid.settings" -}}
{{- $site := fromToml .Values.settings -}}
{{- with $site.Error }}{{ fail (print "settings is not valid TOML: " .) }}{{ end -}}
{{- range list "mode" "node_name" "state_dir" "socket" "slurm" -}}
{{- if hasKey $site . }}{{ fail (print "settings must not hold " . ": the chart decides it (for mode, use --set mode=...)") }}{{ end -}}
{{- end -}}
{{- $own := dict "mode" .Values.mode "host" (dict "root" "/host") "kubernetes" (dict "namespace" .Release.Namespace) -}}
{{- mergeOverwrite $site $own | toToml -}}
{{- end }}

{{- define "smid.startupTaint" -}}
{{- fromToml .Values.settings | dig "kubernetes" "startup_taint" "smid.io/starting" -}}
{{- end }}

{{- define "smid.image" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* For the containers that need nothing of their host. */}}
{{- define "smid.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
