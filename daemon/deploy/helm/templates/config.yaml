apiVersion: v1
kind: ConfigMap
metadata:
  name: huygens
  namespace: {{ .Release.Namespace }}
data:
  huygens.toml: |
    {{- include "huygens.config" . | nindent 4 }}
