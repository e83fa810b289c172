{{/*
The data of the two TLS Secrets, as JSON: those in the cluster, or else a new pair from an authority
whose key is then forgotten. Kept in the root context, so every template sees the same pair.
*/}}
{{- define "xpu.certificates" -}}
{{- if not (hasKey . "certificates") -}}
  {{- $name := include "xpu.name" . -}}
  {{- $server := lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" $name) | dig "data" dict -}}
  {{- $client := lookup "v1" "Secret" .Release.Namespace (printf "%s-client-tls" $name) | dig "data" dict -}}
  {{- if or (not $server) (ne (get $server "ca.crt") (get $client "ca.crt")) -}}
    {{- $days := 3650 -}}
    {{- $ca := genCA (printf "%s-ca" $name) $days -}}
    {{- $serving := genSignedCert $name nil (list (include "xpu.host" .) "localhost") $days $ca -}}
    {{- $calling := genSignedCert "kube-scheduler" nil nil $days $ca -}}
    {{- $server = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $serving.Cert) "tls.key" (b64enc $serving.Key) -}}
    {{- $client = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $calling.Cert) "tls.key" (b64enc $calling.Key) -}}
  {{- end -}}
  {{- $_ := set . "certificates" (dict "tls" $server "client-tls" $client) -}}
{{- end -}}
{{- toJson .certificates -}}
{{- end -}}

{{/* Changes with the authority, which kube-scheduler reads only when it starts. */}}
{{- define "xpu.authorityChecksum" -}}
{{- if .Values.tls.certManager -}}
cert-manager
{{- else -}}
{{- include "xpu.certificates" . | fromJson | dig "tls" "ca.crt" "" | sha256sum -}}
{{- end -}}
{{- end -}}

{{/* Base64, as a Secret holds it. Kept like the certificates. */}}
{{- define "xpu.volcanoToken" -}}
{{- if not (hasKey . "volcanoToken") -}}
  {{- $secret := lookup "v1" "Secret" .Release.Namespace (printf "%s-volcano" (include "xpu.name" .)) -}}
  {{- $_ := set . "volcanoToken" (dig "data" "token" (randAlphaNum 40 | b64enc) $secret) -}}
{{- end -}}
{{- .volcanoToken -}}
{{- end -}}
