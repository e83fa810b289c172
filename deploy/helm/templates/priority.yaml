{{- if and (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
# GKE admits a system priority class outside kube-system only where a quota names it. The quota
# counts the namespace's other pods of that class too, so it must never be reached.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "xpu.metadata" (list . "-priority") | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
