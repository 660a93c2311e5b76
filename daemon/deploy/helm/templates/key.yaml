{{- if not .Values.key.existingSecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace "huygens-key" }}
apiVersion: v1
kind: Secret
metadata:
  name: huygens-key
  namespace: {{ .Release.Namespace }}
  annotations:
    # Hosts outside the cluster may share it.
    helm.sh/resource-policy: keep
data:
  key: {{ if $existing }}{{ $existing.data.key }}{{ else }}{{ printf "huygens-key-1:%s\n" (randBytes 32 | sha256sum) | b64enc }}{{ end }}
{{- end }}
