# A minimal Prometheus configuration. Set `[metrics] listen = ":9890"` on every host.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: huygens
    static_configs:
      - targets: ["gpu-001:9890", "gpu-002:9890"]
