# One to three permanent nodes: addresses, or names that every node can resolve. Required.
coordinators: []
# Names of the nodes whose clocks follow UTC. Default: the coordinators.
references: []
# "observe" leaves the nodes' clocks alone. "steer" drives them, and gets CAP_SYS_TIME.
mode: observe
# "auto" or "hardware" use the NICs' timestamps, which needs a privileged container for /dev/ptp*.
# "hardware" also needs a line such as `interface = "eth0"` in extraConfig.top.
timestamping: software
# Further lines of huygens.toml: at its top, under [clock] or [metrics], and whole tables such as [networks].
extraConfig:
  top: ""
  clock: ""
  metrics: ""
  tables: ""

image:
  # Built from daemon/deploy/Containerfile; none is published. Required.
  repository: ""
  # Default: the chart's appVersion. Quote one that looks like a number.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

key:
  # A Secret with the entry `key`. Without it, the chart makes one and keeps it through upgrades.
  # Name one if you render with `helm template`, as Argo CD does: each rendering would make another key.
  existingSecret: ""

nodeSelector: {}
tolerations:
  - operator: Exists
# No CPU limit: throttling would stall the probes.
resources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {memory: 512Mi}

bridge:
  enabled: true
  # It only logs what it would do, until this is true.
  apply: false
  args: [--taint, --all-nodes]

# Objects of the Prometheus Operator.
monitoring:
  podMonitor: false
  rules: false
  # Those that your Prometheus selects, such as `release: prometheus`.
  labels: {}
