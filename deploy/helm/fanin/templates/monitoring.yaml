{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fanin.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.serviceMonitor.labels (include "fanin.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "fanin.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The alerts and the dashboard rely on these two labels.
      relabelings:
        - action: replace
          targetLabel: fanin_component
          sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
        - action: replace
          targetLabel: fanin_prefix
          replacement: {{ quote .Values.prefix }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fanin.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.prometheusRule.labels (include "fanin.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- /* Narrowed to this release, or two releases would each alert for both. */}}
  {{- $own := printf "namespace=%q, fanin_prefix=%q" .Release.Namespace .Values.prefix }}
  {{- .Files.Get "files/alerts.yml" | replace `fanin_prefix!=""` $own | fromYaml | toYaml | nindent 2 }}
{{- end }}
