{{- $name := include "xpu.name" . }}
{{- $extender := list . "extender" }}
{{- $apiHost := .Values.api.expose | ternary "" "127.0.0.1" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
data:
  settings.yaml: |
    {{- include "xpu.settings" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "xpu.selector" $extender | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "xpu.selector" $extender | nindent 8 }}
      annotations:
        checksum/settings: {{ include "xpu.settings" . | sha256sum | quote }}
        {{- if .Values.volcano.enabled }}
        checksum/volcano: {{ include "xpu.volcanoToken" . | sha256sum | quote }}
        {{- end }}
    spec:
      {{- include "xpu.podSpec" $extender | nindent 6 }}
      containers:
        - name: extender
          image: {{ include "xpu.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/xpu-extender/config/settings.yaml
            - --shortlist={{ .Values.shortlist }}
            - --lease={{ .Release.Namespace }}/{{ $name }}
            - --lease-seconds={{ .Values.leaseSeconds }}
            - --pod-name=$(POD_NAME)
            - --scheduler-listen=:8650
            - --scheduler-tls=/etc/xpu-extender/tls
            - --api-listen={{ $apiHost }}:8651
            - --grpc-listen={{ $apiHost }}:8652
            - --metrics-listen=:8653
            {{- if .Values.api.expose }}
            - --api-tls=/etc/xpu-extender/api-tls
            {{- end }}
            {{- if .Values.volcano.enabled }}
            - --volcano-listen=:8654
            - --volcano-token-file=/etc/xpu-extender/volcano/token
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: scheduler, containerPort: 8650}
            - {name: api, containerPort: 8651}
            - {name: grpc, containerPort: 8652}
            - {name: metrics, containerPort: 8653}
            {{- if .Values.volcano.enabled }}
            - {name: volcano, containerPort: 8654}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          # A hung leader holds the scheduler's call open until it is killed, so kill it soon.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
            terminationGracePeriodSeconds: 1
          # A standby is ready too. The Service finds the leader by its label.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          {{- include "xpu.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/xpu-extender/config, readOnly: true}
            - {name: tls, mountPath: /etc/xpu-extender/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.api.expose }}
            - {name: api-tls, mountPath: /etc/xpu-extender/api-tls, readOnly: true}
            {{- end }}
            {{- if .Values.volcano.enabled }}
            - {name: volcano, mountPath: /etc/xpu-extender/volcano, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tls, secret: {secretName: {{ $name }}-tls}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
        {{- if .Values.api.expose }}
        - {name: api-tls, secret: {secretName: {{ .Values.api.tlsSecret | default (printf "%s-tls" $name) | quote }}}}
        {{- end }}
        {{- if .Values.volcano.enabled }}
        - {name: volcano, secret: {secretName: {{ $name }}-volcano}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
spec:
  # The label alone decides. A leader whose kubelet has stopped turns unready but keeps the Lease.
  publishNotReadyAddresses: true
  selector:
    {{- include "xpu.selector" $extender | nindent 4 }}
    xpu-extender.io/leader: {{ $name }}
  ports:
    - {name: scheduler, port: 8650, targetPort: scheduler}
    # Listed even while they are on loopback, so that `kubectl port-forward` finds the leader.
    - {name: api, port: 8651, targetPort: api}
    - {name: grpc, port: 8652, targetPort: grpc}
    {{- if .Values.volcano.enabled }}
    - {name: volcano, port: 8654, targetPort: volcano}
    {{- end }}
---
{{ include "xpu.disruptionBudget" $extender }}
{{- if .Values.volcano.enabled }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "xpu.metadata" (list . "-volcano") | nindent 2 }}
data:
  token: {{ include "xpu.volcanoToken" . }}
{{- end }}
