{{- range $component := list "join" "accumulator" "api" }}
{{- $budget := index $.Values $component "disruptionBudget" }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fanin.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  # No pod is ready while Kafka is down, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fanin.pods" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
