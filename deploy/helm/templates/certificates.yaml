{{- if .Values.tls.certManager }}
{{- $name := include "xpu.name" . }}
# An authority of our own: whoever holds a client certificate from it can bind any pod.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "xpu.metadata" (list . "-root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "xpu.metadata" (list . "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "xpu.metadata" (list . "") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "xpu.metadata" (list . "-tls") | nindent 2 }}
spec:
  commonName: {{ $name }}
  dnsNames: [{{ include "xpu.host" . }}, localhost]
  usages: [digital signature, server auth]
  secretName: {{ $name }}-tls
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $name }}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "xpu.metadata" (list . "-client-tls") | nindent 2 }}
spec:
  commonName: kube-scheduler
  usages: [digital signature, client auth]
  secretName: {{ $name }}-client-tls
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $name }}}
{{- else }}
{{- range $suffix, $data := include "xpu.certificates" . | fromJson }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "xpu.metadata" (list $ (printf "-%s" $suffix)) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
