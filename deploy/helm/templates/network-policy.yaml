{{- if .Values.networkPolicy.enabled }}
# Ingress only: where the API server is differs from cluster to cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "xpu.selector" (list . "extender") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # A control plane's scheduler is on the host's network, where no selector reaches.
    - ports: [{port: scheduler}]
      {{- if .Values.scheduler.enabled }}
      from:
        - podSelector:
            matchLabels:
              {{- include "xpu.selector" (list . "scheduler") | nindent 14 }}
      {{- end }}
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if .Values.api.expose }}
    - ports: [{port: api}, {port: grpc}]
      {{- with .Values.networkPolicy.apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- if .Values.volcano.enabled }}
    - ports: [{port: volcano}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Values.volcano.namespace | quote }}}
    {{- end }}
{{- end }}
