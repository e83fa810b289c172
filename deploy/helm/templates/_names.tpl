{{/* Short enough for every suffix that the templates add. */}}
{{- define "xpu.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- contains .Chart.Name $name | ternary $name (printf "%s-%s" $name .Chart.Name) | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* Objects outside our namespace carry its name, so that two releases never share one. */}}
{{- define "xpu.clusterName" -}}
{{- $name := include "xpu.name" . -}}
{{- eq $name .Release.Namespace | ternary $name (printf "%s-%s" .Release.Namespace $name) -}}
{{- end -}}

{{- define "xpu.host" -}}
{{ include "xpu.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "xpu.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/* Each of the next three takes (list $ COMPONENT). */}}
{{- define "xpu.componentName" -}}
{{ include "xpu.name" (first .) }}{{ if ne (last .) "extender" }}-{{ last . }}{{ end }}
{{- end -}}

{{- define "xpu.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:{{ include "xpu.componentName" . }}
{{- end -}}

{{- define "xpu.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "xpu.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A namespaced object's metadata. Takes (list $ SUFFIX). */}}
{{- define "xpu.metadata" -}}
name: {{ include "xpu.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "xpu.labels" (first .) | nindent 2 }}
{{- end -}}

{{/* A cluster-scoped object's metadata. Takes (list $ SUFFIX). */}}
{{- define "xpu.clusterMetadata" -}}
name: {{ include "xpu.clusterName" (first .) }}{{ last . }}
labels:
  {{- include "xpu.labels" (first .) | nindent 2 }}
{{- end -}}
