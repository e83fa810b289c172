{{- $name := include "xpu.name" . }}
{{- $scheduler := list . "scheduler" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "xpu.metadata" (list . "-scheduler") | nindent 2 }}
data:
  {{- if .Values.scheduler.enabled }}
  config.yaml: |
    {{- include "xpu.schedulerConfig" . | nindent 4 }}
  {{- else }}
  stanza.yaml: |
    {{- include "xpu.schedulerStanza" . | nindent 4 }}
  {{- end }}
{{- if .Values.scheduler.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "xpu.metadata" (list . "-scheduler") | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels:
      {{- include "xpu.selector" $scheduler | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "xpu.selector" $scheduler | nindent 8 }}
      annotations:
        checksum/config: {{ include "xpu.schedulerConfig" . | sha256sum | quote }}
        checksum/authority: {{ include "xpu.authorityChecksum" . | quote }}
    spec:
      {{- include "xpu.podSpec" $scheduler | nindent 6 }}
      containers:
        - name: scheduler
          {{- /* Managed clusters add a suffix, as in v1.34.1-gke.100, that no image has. */}}
          {{- $version := regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version }}
          image: "{{ .Values.scheduler.image.repository }}:{{ .Values.scheduler.image.tag | default $version }}"
          command: [kube-scheduler]
          args:
            - --config=/etc/xpu-extender/config/config.yaml
            - --secure-port=10259
            # The lookup is for client certificates, and would need a role in kube-system.
            - --authentication-skip-lookup=true
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "xpu.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/xpu-extender/config, readOnly: true}
            - {name: tls, mountPath: /etc/xpu-extender/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-scheduler}}
        - {name: tls, secret: {secretName: {{ $name }}-client-tls}}
---
{{ include "xpu.disruptionBudget" $scheduler }}
---
{{ include "xpu.serviceAccount" $scheduler }}
{{- /* The cluster's own roles always match its scheduler's version. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "xpu.clusterMetadata" (list $ (printf "-%s" .)) | nindent 2 }}
{{ include "xpu.grant" (list $ "scheduler" "ClusterRole" (printf "system:%s" .)) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "xpu.metadata" (list . "-scheduler") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "xpu.metadata" (list . "-scheduler") | nindent 2 }}
{{ include "xpu.grant" (list . "scheduler" "Role" (printf "%s-scheduler" $name)) }}
{{- end }}
