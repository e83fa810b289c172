{{- if .Values.agent.enabled }}
{{- $values := .Values.agent }}
{{- $agent := list . "agent" }}
{{- $role := printf "%s-agent" (include "xpu.clusterName" .) }}
{{- $mounts := dict "sys" (list "/sys" "/host/sys") "pod-resources" (list $values.podResourcesPath "/var/lib/kubelet/pod-resources") }}
{{- if $values.ascend }}
{{- range $volume, $path := dict "driver" "/usr/local/Ascend/driver" "dcmi" "/usr/local/dcmi" "npu-smi" "/usr/local/bin/npu-smi" }}
{{- $_ := set $mounts $volume (list $path $path) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "xpu.metadata" (list . "-agent") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "xpu.selector" $agent | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "xpu.selector" $agent | nindent 8 }}
    spec:
      serviceAccountName: {{ include "xpu.componentName" $agent }}
      enableServiceLinks: false
      # A port's GID table belongs to a network namespace.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- with $values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: {{ include "xpu.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ concat (list "agent" "--sysfs=/host/sys") $values.extraArgs | toJson }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if $values.ascend }}
            - name: LD_LIBRARY_PATH
              value: /usr/local/Ascend/driver/lib64/common:/usr/local/Ascend/driver/lib64/driver
            {{- else }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
          resources: {{ toJson $values.resources }}
          securityContext:
            # The kubelet's socket is open to root only.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $values.ascend }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            {{- range $volume, $paths := $mounts }}
            - {name: {{ $volume }}, mountPath: {{ last $paths }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $volume, $paths := $mounts }}
        - {name: {{ $volume }}, hostPath: {path: {{ first $paths | quote }}}}
        {{- end }}
---
{{ include "xpu.serviceAccount" $agent }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "xpu.clusterMetadata" (list . "-agent") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "xpu.clusterMetadata" (list . "-agent") | nindent 2 }}
{{ include "xpu.grant" (list . "agent" "ClusterRole" $role) }}
---
# RBAC cannot narrow a patch to one key on one node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "xpu.clusterMetadata" (list . "-agent") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == '{{ include "xpu.user" $agent }}'
  variables:
    {{- include "xpu.changedKeys" . | nindent 4 }}
  validations:
    - expression: >-
        object.metadata.name in
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: the agent may write only to the node that it runs on
      reason: Forbidden
    - expression: >-
        {{ include "xpu.onlyKeysChange" . }} && size(variables.labels) == 0
        && variables.annotations.all(key, key == 'xpu-extender.io/devices')
      message: the agent may change only the annotation xpu-extender.io/devices
      reason: Forbidden
---
{{ include "xpu.policyBinding" (list . "-agent" "Deny") }}
{{- end }}
