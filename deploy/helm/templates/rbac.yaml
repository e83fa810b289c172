{{- $name := include "xpu.name" . }}
{{- include "xpu.serviceAccount" (list . "extender") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "xpu.clusterMetadata" (list . "") | nindent 2 }}
rules:
  # Patches set node locks and pod labels; an admission policy allows them nothing else.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  # A job's size is on its owner.
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get]}
  {{- if dig "dialects" "dra" "enabled" true .Values.settings }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
  {{- end }}
  {{- if dig "dialects" "openfuyao" "watchTemplates" true .Values.settings }}
  # Not a Role, since openFuyao's namespace may not exist yet.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vnpu.virtual-template.config], verbs: [list, watch]}
  {{- end }}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  {{- if .Values.api.expose }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "xpu.clusterMetadata" (list . "") | nindent 2 }}
{{ include "xpu.grant" (list . "extender" "ClusterRole" (include "xpu.clusterName" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
{{ include "xpu.grant" (list . "extender" "Role" $name) }}
{{- if dig "dialects" "mindcluster" "watchChips" true .Values.settings }}
---
# MindCluster's plugin lists each node's chips in a ConfigMap there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "xpu.clusterMetadata" (list . "-chips") | nindent 2 }}
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "xpu.clusterMetadata" (list . "-chips") | nindent 2 }}
  namespace: kube-system
{{ include "xpu.grant" (list . "extender" "Role" (printf "%s-chips" (include "xpu.clusterName" .))) }}
{{- end }}
{{- if .Values.api.expose }}
---
# Bind this to whoever may use the API, which shows every namespace's pod names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "xpu.clusterMetadata" (list . "-viewer") | nindent 2 }}
rules:
  - {apiGroups: [xpu-extender.io], resources: [reports], verbs: [get]}
{{- end }}
