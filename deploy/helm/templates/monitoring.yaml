{{- $monitoring := .Values.monitoring }}
# Every replica, ready or not: an unready one has the most to tell.
apiVersion: v1
kind: Service
metadata:
  {{- include "xpu.metadata" (list . "-metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "xpu.selector" (list . "extender") | nindent 4 }}
  ports:
    - {name: metrics, port: 8653, targetPort: metrics}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "xpu.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 30s}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "xpu.metadata" (list . "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  xpu-extender.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
