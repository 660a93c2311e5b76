# Set the image and the coordinators, apply this, and then give it a key:
#   huygens keygen key && kubectl -n huygens create secret generic huygens-key --from-file=key
apiVersion: v1
kind: Namespace
metadata:
  name: huygens
  labels:
    # For the host's network and directories.
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits pods of these classes only in a namespace that has a quota for them. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: huygens-critical-pods
  namespace: huygens
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: huygens
  namespace: huygens
data:
  huygens.toml: |
    # Choose permanent nodes. Give addresses, or names that every node can resolve.
    coordinators = ["node-1", "node-2"]
    key_file = "/etc/huygens/key"

    [metrics]
    listen = ":9890"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: huygens
  namespace: huygens
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: huygens
  template:
    metadata:
      labels:
        app.kubernetes.io/name: huygens
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9890"
    spec:
      # Probes must be timestamped at the host's own NIC, not at a pod's virtual one.
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: huygensd
          image: huygens:latest
          imagePullPolicy: IfNotPresent
          args: ["--name", "$(NODE_NAME)"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - {name: mesh, containerPort: 4890, protocol: UDP}
            - {name: kernel-check, containerPort: 4890, protocol: TCP}
            - {name: metrics, containerPort: 9890}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 10
          resources:
            # No CPU limit: throttling would stall the probes.
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              # Mode "steer" also needs:  add: [SYS_TIME]
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/huygens, readOnly: true}
            - {name: run, mountPath: /run/huygens}
            - {name: state, mountPath: /var/lib/huygens}
      volumes:
        - name: settings
          projected:
            defaultMode: 0400
            sources:
              - configMap: {name: huygens}
              - secret: {name: huygens-key}
        # Pods read time by mounting this one, read-only.
        - name: run
          hostPath: {path: /run/huygens, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/huygens, type: DirectoryOrCreate}
