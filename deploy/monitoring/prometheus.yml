# An example for Prometheus. Start each mount and worker with --metrics :9460, or any other port.
global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: warmfs
    static_configs:
      - targets:
          - gpu1.example:9460
          - gpu2.example:9460
          - cache1.example:9460
