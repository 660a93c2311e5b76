# GKE admits pods of these classes only in a namespace that has a quota for them. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: huygens-critical-pods
  namespace: {{ .Release.Namespace }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
