{{/* CEL variables `annotations` and `labels`: the keys that a request adds, alters or removes. */}}
{{- define "xpu.changedKeys" -}}
{{- range list "annotations" "labels" }}
- name: {{ . }}Now
  expression: object.metadata.?{{ . }}.orValue({})
- name: {{ . }}Before
  expression: "oldObject == null ? {} : oldObject.metadata.?{{ . }}.orValue({})"
- name: {{ . }}
  expression: >-
    variables.{{ . }}Now.filter(key, !(key in variables.{{ . }}Before)
    || variables.{{ . }}Before[key] != variables.{{ . }}Now[key])
    + variables.{{ . }}Before.filter(key, !(key in variables.{{ . }}Now))
{{- end }}
{{- end -}}

{{/* CEL: an update leaves alone all that it could change but labels and annotations. */}}
{{- define "xpu.onlyKeysChange" -}}
object.?spec == oldObject.?spec && object.metadata.?finalizers == oldObject.metadata.?finalizers && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
{{- end -}}

{{/* Takes (list $ SUFFIX ACTION). */}}
{{- define "xpu.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "xpu.clusterMetadata" (slice . 0 2) | nindent 2 }}
spec:
  policyName: {{ include "xpu.clusterName" (first .) }}{{ index . 1 }}
  validationActions: [{{ last . }}]
{{- end -}}
