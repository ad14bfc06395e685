{{/* The site's settings with the chart's own over them, as TOML. */}}
{{- define "smid.settings" -}}
{{- $site := fromToml .Values.settings -}}
{{- with $site.Error }}{{ fail (print "settings is not valid TOML: " .) }}{{ end -}}
{{- range list "mode" "node_name" "state_dir" "socket" "slurm" -}}
{{- if hasKey $site . }}{{ fail (print "settings must not hold " . ": the chart decides it (for mode, use --set mode=...)") }}{{ end -}}
{{- end -}}
{{- $own := dict "mode" .Values.mode "host" (dict "root" "/host") "kubernetes" (dict "namespace" .Release.Namespace) -}}
{{- /* Every pod can reach that port, so it names no tenant's workloads. */ -}}
{{- $opened := and (eq true (.Values.metrics).scrape) (not (hasKey (dig "metrics" dict $site) "listen")) -}}
{{- $scraped := ternary (dict "metrics" (dict "listen" "0.0.0.0:9835" "holders" false)) dict $opened -}}
{{- mergeOverwrite $scraped $site $own | toToml -}}
{{- end }}

{{/* Empty if Prometheus is not to be told, or could not reach the address. */}}
{{- define "smid.metricsPort" -}}
{{- $listen := include "smid.settings" . | fromToml | dig "metrics" "listen" "" | toString -}}
{{- if and (.Values.metrics).scrape (not (regexMatch `^(127\.|localhost:|\[::1\])` $listen)) -}}
{{- regexFind `\d+$` $listen -}}
{{- end -}}
{{- end }}

{{/* The site's choice of nodes, or else those with an accelerator. */}}
{{- define "smid.affinity" -}}
{{- $daemon := .Values.daemon -}}
{{- if or $daemon.affinity (omit (default dict $daemon.nodeSelector) "kubernetes.io/os") (not $daemon.acceleratorLabels) -}}
{{- toYaml $daemon.affinity -}}
{{- else -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      # Others' labels go when the last GPU is lost. smid's own counts that one too.
      - matchExpressions: [{key: smid.io/gpu.count, operator: Gt, values: ["0"]}]
      {{- range $label, $values := $daemon.acceleratorLabels }}
      - matchExpressions: [{key: {{ quote $label }}, operator: {{ if $values }}In, values: {{ toJson $values }}{{ else }}Exists{{ end }} }]
      {{- end }}
{{- end -}}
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
