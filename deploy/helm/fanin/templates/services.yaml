{{- range $component := list "join" "accumulator" }}
---
# Only for finding the workers' metrics.
apiVersion: v1
kind: Service
metadata:
  {{- include "fanin.metadata" (list $ $component) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "fanin.pods" (list $ $component) | nindent 4 }}
  ports:
    - {name: http, port: {{ int $.Values.metricsPort }}, targetPort: http}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fanin.metadata" (list . "api") | nindent 2 }}
  {{- with .Values.api.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.api.service.type }}
  selector:
    {{- include "fanin.pods" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.api.service.port }}, targetPort: http}
