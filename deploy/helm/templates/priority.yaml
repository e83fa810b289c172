{{- if hasPrefix "system-" .Values.priorityClassName }}
# GKE admits a system priority class outside kube-system only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "xpu.metadata" (list . "-priority") | nindent 2 }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
