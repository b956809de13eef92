{{- if .Values.keda.enabled }}
{{- $authentication := .Values.keda.authentication.existing }}
{{- with .Values.keda.authentication.secretTargetRef }}
{{- $authentication = printf "%s-keda" (include "fanin.name" $) }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "fanin.metadata" (list $ "keda") | nindent 2 }}
spec:
  secretTargetRef:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- range $kind := list "join" "accumulator" }}
{{- $own := index $.Values $kind }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "fanin.metadata" (list $ $kind) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "fanin.name" $ }}-{{ $kind }}
  # Never 0: a timeout that falls due makes no lag, so nothing would wake a worker.
  minReplicaCount: {{ int $own.replicas }}
  maxReplicaCount: {{ $own.maxReplicas | default $.Values.shards | int }}
  advanced:
    horizontalPodAutoscalerConfig:
      # KEDA's own name for it can be longer than a label may be.
      name: {{ include "fanin.name" $ }}-{{ $kind }}
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $.Values.keda.scaleDownAfterSeconds }}
  triggers:
    - type: kafka
      # With no topic, KEDA sums all that the group has offsets for: the inbox and users' topics too.
      metadata:
        {{- $trigger := dict "bootstrapServers" $.Values.kafka.servers "offsetResetPolicy" "earliest" }}
        {{- $_ := set $trigger "consumerGroup" (printf "%s.%s" $.Values.prefix $kind) }}
        {{- $_ = set $trigger "lagThreshold" (int $own.lagThreshold | toString) }}
        {{- mergeOverwrite $trigger $.Values.keda.metadata | toYaml | nindent 8 }}
      {{- with $authentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
