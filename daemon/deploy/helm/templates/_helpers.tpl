{{- define "huygens.image" -}}
{{- $repository := required "set image.repository to an image built from daemon/deploy/Containerfile" .Values.image.repository -}}
{{- printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end -}}

{{- /* JSON's lists of strings are TOML's too. */ -}}
{{- define "huygens.config" -}}
{{- if not .Values.coordinators }}{{ fail "name the coordinators, as in: --set 'coordinators={node-1,node-2}'" }}{{ end -}}
coordinators = {{ toJson .Values.coordinators }}
{{- with .Values.references }}
references = {{ toJson . }}
{{- end }}
key_file = "/etc/huygens/key"
timestamping = {{ toJson .Values.timestamping }}
{{ .Values.extraConfig.top }}
[clock]
mode = {{ toJson .Values.mode }}
{{ .Values.extraConfig.clock }}
[metrics]
listen = ":9890"
{{ .Values.extraConfig.metrics }}
{{ .Values.extraConfig.tables }}
{{- end -}}
