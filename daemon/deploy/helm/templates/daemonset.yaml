apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: huygens
  namespace: {{ .Release.Namespace }}
spec:
  # Time for a restarted daemon to sync before the next one stops.
  minReadySeconds: 10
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
        # A changed configuration restarts the daemons, one at a time.
        checksum/config: {{ include "huygens.config" . | sha256sum | quote }}
    spec:
      # Probes must be timestamped at the host's own NIC, not at a pod's virtual one.
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: huygensd
          image: {{ include "huygens.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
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
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if eq .Values.timestamping "software" }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              {{- if eq .Values.mode "steer" }}
              add: [SYS_TIME]
              {{- end }}
            {{- else }}
            privileged: true
            {{- end }}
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
              - secret: {name: {{ .Values.key.existingSecret | default "huygens-key" | quote }}}
        # Pods read time by mounting this one, read-only.
        - name: run
          hostPath: {path: /run/huygens, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/huygens, type: DirectoryOrCreate}
