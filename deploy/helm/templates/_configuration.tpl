{{- define "xpu.settings" -}}
{{ toYaml .Values.settings }}
{{- end -}}

{{/* The slice resources, which kube-scheduler must not look for on nodes, as a JSON list. */}}
{{- define "xpu.sliceResources" -}}
{{- $profile := first (.Files.Get "files/kube-scheduler.yaml" | fromYaml).profiles -}}
{{- concat (first $profile.pluginConfig).args.ignoredResources .Values.scheduler.extraSliceResources | uniq | toJson -}}
{{- end -}}

{{/* One entry of `extenders`. Takes (list $ HOST CERTIFICATE_FOLDER SEND_EVERY_POD). */}}
{{- define "xpu.extenderEntry" -}}
{{- $root := first . -}}
{{- $folder := index . 2 -}}
{{- $entry := first ($root.Files.Get "files/kube-scheduler.yaml" | fromYaml).extenders -}}
{{- $_ := set $entry "urlPrefix" (printf "https://%s:8650" (index . 1)) -}}
{{- $_ := set $entry "enableHTTPS" true -}}
{{- $_ := set $entry "tlsConfig" (dict
      "serverName" (include "xpu.host" $root)
      "caFile" (printf "%s/ca.crt" $folder)
      "certFile" (printf "%s/tls.crt" $folder)
      "keyFile" (printf "%s/tls.key" $folder)) -}}
{{- if not (last .) -}}
  {{- $managed := list -}}
  {{- $devices := ($root.Files.Get "files/dialects.yaml" | fromYaml).deviceResources -}}
  {{- range concat $devices $root.Values.scheduler.extraDeviceResources | uniq -}}
    {{- $managed = append $managed (dict "name" .) -}}
  {{- end -}}
  {{- range include "xpu.sliceResources" $root | fromJsonArray -}}
    {{- $managed = append $managed (dict "name" . "ignoredByScheduler" true) -}}
  {{- end -}}
  {{- $_ := set $entry "managedResources" $managed -}}
{{- end -}}
{{- toYaml $entry -}}
{{- end -}}

{{- define "xpu.schedulerConfig" -}}
{{- $config := .Files.Get "files/kube-scheduler.yaml" | fromYaml -}}
{{- $profile := first $config.profiles -}}
{{- $_ := set $profile "schedulerName" .Values.scheduler.name -}}
{{- $_ := set (first $profile.pluginConfig).args "ignoredResources" (include "xpu.sliceResources" . | fromJsonArray) -}}
{{- $entry := include "xpu.extenderEntry" (list . (include "xpu.host" .) "/etc/xpu-extender/tls" .Values.scheduler.sendEveryPod) -}}
{{- $_ := set $config "extenders" (list (fromYaml $entry)) -}}
{{- $_ := set $config "leaderElection" (dict
      "leaderElect" true
      "resourceNamespace" .Release.Namespace
      "resourceName" (printf "%s-scheduler" (include "xpu.name" .))) -}}
{{- toYaml $config -}}
{{- end -}}

{{/* For a scheduler that places every pod of the cluster: our outage must stop accelerator pods only. */}}
{{- define "xpu.schedulerStanza" -}}
{{- $config := .Files.Get "files/kube-scheduler.yaml" | fromYaml -}}
{{- $entry := include "xpu.extenderEntry" (list . "SERVICE_IP" "/etc/kubernetes/xpu-extender" false) -}}
{{- pick $config "percentageOfNodesToScore" | merge (dict "extenders" (list (fromYaml $entry))) | toYaml -}}
{{- end -}}
