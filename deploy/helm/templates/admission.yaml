{{- $values := .Values.admission }}
{{- if $values.enabled }}
{{- $extender := include "xpu.user" (list . "extender") }}
{{- $dialects := .Files.Get "files/dialects.yaml" | fromYaml }}
{{- $pattern := concat $dialects.assignmentKeys $values.extraKeys | join "|" | printf "^(%s)$" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "xpu.clusterMetadata" (list . "-assignments") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      # A status update can change annotations too, and a Binding's are merged onto its pod.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, pods/binding, bindings]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-named-in-the-values
      expression: |-
        !(request.userInfo.username in {{ prepend $values.users $extender | toJson }})
        && !request.userInfo.?groups.orValue([]).exists(group, group in {{ toJson $values.groups }})
  variables:
    {{- include "xpu.changedKeys" . | nindent 4 }}
    - name: assignmentKeys
      expression: |-
        (variables.annotations + variables.labels).filter(key, key.matches({{ toJson $pattern }}))
    # Apart, because one expression's cost limit allows only two authorization checks.
    - name: writesNodes
      expression: |-
        authorizer.group('').resource('nodes').check('patch').allowed()
        || authorizer.group('').resource('nodes').check('update').allowed()
    # A plugin registers its devices on the node, and a scheduler binds in every namespace. Neither
    # creates pods, while controllers with the same rights do, from their tenants' templates.
    - name: isPluginOrScheduler
      {{- if $values.recogniseByPermission }}
      expression: |-
        !(request.operation == 'CREATE' && request.kind.kind == 'Pod') && (
          'system:nodes' in request.userInfo.?groups.orValue([])
          || authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
          || authorizer.group('').resource('nodes').subresource('status').check('patch').allowed()
          || variables.writesNodes)
      {{- else }}
      expression: "false"
      {{- end }}
  validations:
    - expression: size(variables.assignmentKeys) == 0 || variables.isPluginOrScheduler
      messageExpression: >-
        variables.assignmentKeys[0] + ' records which devices a pod was given: only schedulers and
        device plugins may set, change or remove it'
      reason: Forbidden
---
{{ include "xpu.policyBinding" (list . "-assignments" $values.action) }}
---
# RBAC's `patch` would also let the extender swap any pod's image or take a node's taints off.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "xpu.clusterMetadata" (list . "-extender") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-the-extender
      expression: request.userInfo.username == '{{ $extender }}'
  variables:
    {{- include "xpu.changedKeys" . | nindent 4 }}
  validations:
    - expression: >-
        {{ include "xpu.onlyKeysChange" . }}
        && (request.kind.kind == 'Pod' || size(variables.labels) == 0)
      message: the extender may change only annotations, and a pod's labels
      reason: Forbidden
---
{{ include "xpu.policyBinding" (list . "-extender" "Deny") }}
{{- if .Values.scheduler.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "xpu.clusterMetadata" (list . "-unchecked") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    - expression: >-
        !object.metadata.?annotations[?'xpu-extender.io/training'].hasValue()
        || object.spec.schedulerName != 'default-scheduler'
      message: "this pod's training spec is not checked unless it sets schedulerName: {{ .Values.scheduler.name }}"
---
{{ include "xpu.policyBinding" (list . "-unchecked" "Warn") }}
{{- end }}
{{- end }}
