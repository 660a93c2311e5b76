{{- if .Values.bridge.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: huygens-bridge, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: huygens-bridge}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: huygens-bridge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: huygens-bridge}
subjects: [{kind: ServiceAccount, name: huygens-bridge, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: huygens-bridge, namespace: {{ .Release.Namespace | quote }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  # For the record of which hosts have been Nodes. RBAC cannot limit `create` to one name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [huygens-bridge], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: huygens-bridge, namespace: {{ .Release.Namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: huygens-bridge}
subjects: [{kind: ServiceAccount, name: huygens-bridge, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: huygens-bridge, namespace: {{ .Release.Namespace | quote }}}
spec:
  # Two nodes, because the node that fails may be running a bridge.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: huygens-bridge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: huygens-bridge}
    spec:
      serviceAccountName: huygens-bridge
      priorityClassName: system-cluster-critical
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      # It needs a daemon on its own node.
      nodeSelector: {{ toJson .Values.nodeSelector }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app.kubernetes.io/name: huygens-bridge}
      containers:
        - name: bridge
          image: {{ include "huygens.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [huygens, bridge, kubernetes{{ if .Values.bridge.apply }}, --apply{{ end }}]
          args: {{ toJson .Values.bridge.args }}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: run, mountPath: /run/huygens, readOnly: true}
            # For the control socket, which the bridge uses to forget hosts.
            - {name: state, mountPath: /var/lib/huygens, readOnly: true}
      volumes:
        - name: run
          hostPath: {path: /run/huygens, type: Directory}
        - name: state
          hostPath: {path: /var/lib/huygens, type: Directory}
{{- end }}
