{{/* What the extender's and the scheduler's pods share. Takes (list $ COMPONENT). */}}
{{- define "xpu.podSpec" -}}
{{- $values := (first .).Values -}}
serviceAccountName: {{ include "xpu.componentName" . }}
# Never our own scheduler: it cannot place a pod while these pods are down.
schedulerName: default-scheduler
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "xpu.selector" . | nindent 14 }}
priorityClassName: {{ $values.priorityClassName | quote }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- end -}}

{{- define "xpu.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "xpu.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "xpu.metadata" (list (first .) (printf "-%s" (last .))) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "xpu.selector" . | nindent 6 }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "xpu.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "xpu.metadata" (list (first .) (eq (last .) "extender" | ternary "" (printf "-%s" (last .)))) | nindent 2 }}
{{- end -}}

{{/* The body of a binding. Takes (list $ COMPONENT ROLE_KIND ROLE_NAME). */}}
{{- define "xpu.grant" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 2 }}, name: {{ index . 3 | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "xpu.componentName" (slice . 0 2) }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end -}}
