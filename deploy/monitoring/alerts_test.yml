# promtool test rules alerts_test.yml
# In each test, instances named "bad..." must fire, and the others must not. A step is a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a port that was up goes down or vanishes
    interval: 1m
    input_series:
      - series: 'warmfs_rdma_port_up{instance="bad", device="mlx5_0", port="1"}'
        values: 1x9 0x10
      - series: 'warmfs_rdma_port_up{instance="bad-removed", device="mlx5_0", port="1"}'
        values: 1x9 stale
      - series: 'warmfs_rdma_port_up{instance="uncabled", device="mlx5_0", port="1"}'
        values: 0x20
      - series: 'warmfs_rdma_port_up{instance="well", device="mlx5_0", port="1"}'
        values: 1x20
      - series: 'warmfs_rdma_port_up{instance="unmounted", device="mlx5_0", port="1"}'
        values: 1x9 stale
      - series: 'warmfs_build_info{instance="bad"}'
        values: 1x20
      - series: 'warmfs_build_info{instance="bad-removed"}'
        values: 1x20
      - series: 'warmfs_build_info{instance="uncabled"}'
        values: 1x20
      - series: 'warmfs_build_info{instance="well"}'
        values: 1x20
      - series: 'warmfs_build_info{instance="unmounted"}'
        values: 1x9 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: WarmfsPortDown, exp_alerts: []}
      - eval_time: 12m
        alertname: WarmfsPortDown
        exp_alerts:
          - exp_labels: {severity: high, instance: bad, device: mlx5_0, port: "1"}
            exp_annotations:
              summary: "RDMA port mlx5_0/1 is down on bad"
              action: &WarmfsPortDown "Run warmfs doctor there. Check the cable, the switch port and the driver."
          - exp_labels: {severity: high, instance: bad-removed, device: mlx5_0, port: "1"}
            exp_annotations:
              summary: "RDMA port mlx5_0/1 is down on bad-removed"
              action: *WarmfsPortDown

  - name: more than one request in a hundred fails
    interval: 1m
    input_series:
      - series: 'warmfs_fuse_request_seconds_count{instance="bad", op="read"}'
        values: 0+1000x20
      - series: 'warmfs_fuse_errors_total{instance="bad", op="read"}'
        values: 0x9 0+50x10
      - series: 'warmfs_worker_request_seconds_count{instance="bad-worker", op="read"}'
        values: 0+1000x20
      - series: 'warmfs_worker_errors_total{instance="bad-worker", op="read"}'
        values: 0x9 0+20x10
      - series: 'warmfs_fuse_request_seconds_count{instance="rarely", op="read"}'
        values: 0+1000x20
      - series: 'warmfs_fuse_errors_total{instance="rarely", op="read"}'
        values: 0+5x20
      - series: 'warmfs_fuse_request_seconds_count{instance="idle", op="read"}'
        values: 70x20
      - series: 'warmfs_fuse_errors_total{instance="idle", op="read"}'
        values: 70x20
    alert_rule_test:
      - {eval_time: 10m, alertname: WarmfsErrorRate, exp_alerts: []}
      - eval_time: 20m
        alertname: WarmfsErrorRate
        exp_alerts:
          - exp_labels: {severity: high, instance: bad}
            exp_annotations:
              summary: "5% of requests fail on bad"
              action: &WarmfsErrorRate "Run warmfs errors on it for the causes."
          - exp_labels: {severity: high, instance: bad-worker}
            exp_annotations:
              summary: "2% of requests fail on bad-worker"
              action: *WarmfsErrorRate

  - name: after two hours reads get slower, by much or by little
    interval: 1m
    input_series:
      - series: 'warmfs_fuse_request_seconds_count{instance="bad-far", op="read"}'
        values: 0+1000x180
      - series: 'warmfs_fuse_request_seconds_sum{instance="bad-far", op="read"}'
        values: 0+1x119 120+50x60
      - series: 'warmfs_worker_request_seconds_count{instance="bad-far-worker", op="read"}'
        values: 0+1000x180
      - series: 'warmfs_worker_request_seconds_sum{instance="bad-far-worker", op="read"}'
        values: 0+1x119 120+20x60
      - series: 'warmfs_fuse_request_seconds_count{instance="bad-mild", op="read"}'
        values: 0+1000x180
      - series: 'warmfs_fuse_request_seconds_sum{instance="bad-mild", op="read"}'
        values: 0+1x119 120+3x60
      - series: 'warmfs_fuse_request_seconds_count{instance="always-slow", op="read"}'
        values: 0+1000x180
      - series: 'warmfs_fuse_request_seconds_sum{instance="always-slow", op="read"}'
        values: 0+50x119 6000+50x60
      - series: 'warmfs_fuse_request_seconds_count{instance="still-quick", op="read"}'
        values: 0+1000x180
      - series: 'warmfs_fuse_request_seconds_sum{instance="still-quick", op="read"}'
        values: 0+0.01x119 1.2+0.1x60
      - series: 'warmfs_fuse_request_seconds_count{instance="a-stray-cold-read", op="read"}'
        values: 0+1000x119 119001+1x60
      - series: 'warmfs_fuse_request_seconds_sum{instance="a-stray-cold-read", op="read"}'
        values: 0+1x119 119.1+0.1x60
      - series: 'warmfs_fuse_request_seconds_count{instance="too-new", op="read"}'
        values: _x100 0+1000x80
      - series: 'warmfs_fuse_request_seconds_sum{instance="too-new", op="read"}'
        values: _x100 0+1x19 20+50x60
    alert_rule_test:
      - {eval_time: 125m, alertname: WarmfsLatencyFarOffBaseline, exp_alerts: []}
      - {eval_time: 140m, alertname: WarmfsMildSlowdown, exp_alerts: []}
      - eval_time: 160m
        alertname: WarmfsLatencyFarOffBaseline
        exp_alerts:
          - exp_labels: {severity: high, instance: bad-far}
            exp_annotations:
              summary: "Reads take 50ms on bad-far, over five times the usual"
              action: &WarmfsLatencyFarOffBaseline "Run warmfs top on it for the bottleneck."
          - exp_labels: {severity: high, instance: bad-far-worker}
            exp_annotations:
              summary: "Reads take 20ms on bad-far-worker, over five times the usual"
              action: *WarmfsLatencyFarOffBaseline
      - eval_time: 160m
        alertname: WarmfsMildSlowdown
        exp_alerts:
          - exp_labels: {severity: low, instance: bad-mild}
            exp_annotations:
              summary: "Reads take 3ms on bad-mild, over 1.5 times the usual"
              action: &WarmfsMildSlowdown "See on the dashboard which part of a request's time has grown."

  - name: mounts lose a worker, or Prometheus does
    interval: 1m
    input_series:
      - series: 'warmfs_peer_up{instance="mount1", peer="bad"}'
        values: 1x9 0x10
      - series: 'warmfs_peer_up{instance="mount2", peer="bad"}'
        values: 1x9 0x10
      - series: 'warmfs_peer_up{instance="mount1", peer="well"}'
        values: 1x20
      - series: 'warmfs_peer_up{instance="mount1", peer="restarted"}'
        values: 1x11 0 1x8
      - series: 'up{instance="bad-alone"}'
        values: 1x9 0x10
      - series: 'warmfs_build_info{instance="bad-alone", role="worker"}'
        values: 1x9 stale
      - series: 'up{instance="unmounted"}'
        values: 1x9 0x10
      - series: 'warmfs_build_info{instance="unmounted", role="mount"}'
        values: 1x9 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: WarmfsWorkerDown, exp_alerts: []}
      - eval_time: 12m
        alertname: WarmfsWorkerDown
        exp_alerts:
          - exp_labels: {severity: high, peer: bad}
            exp_annotations:
              summary: "Worker bad is down or frozen"
              action: &WarmfsWorkerDown "Read its log and start it again. warmfs status on a mount says how it was lost."
          - exp_labels: {severity: high, peer: bad-alone}
            exp_annotations:
              summary: "Worker bad-alone is down or frozen"
              action: *WarmfsWorkerDown

  - name: one direction of a link is nearly full
    interval: 1m
    input_series:
      - series: 'warmfs_rdma_port_rate_bytes_per_second{instance="bad", device="mlx5_0", port="1"}'
        values: 1000x30
      - series: 'warmfs_rdma_port_bytes_total{instance="bad", device="mlx5_0", port="1", direction="sent"}'
        values: 0+600x30
      - series: 'warmfs_rdma_port_bytes_total{instance="bad", device="mlx5_0", port="1", direction="received"}'
        values: 0+54000x30
      - series: 'warmfs_rdma_port_rate_bytes_per_second{instance="half-each-way", device="mlx5_0", port="1"}'
        values: 1000x30
      - series: 'warmfs_rdma_port_bytes_total{instance="half-each-way", device="mlx5_0", port="1", direction="sent"}'
        values: 0+30000x30
      - series: 'warmfs_rdma_port_bytes_total{instance="half-each-way", device="mlx5_0", port="1", direction="received"}'
        values: 0+30000x30
      - series: 'warmfs_rdma_port_rate_bytes_per_second{instance="no-rate", device="mlx5_0", port="1"}'
        values: 0x30
      - series: 'warmfs_rdma_port_bytes_total{instance="no-rate", device="mlx5_0", port="1", direction="sent"}'
        values: 0+600x30
      - series: 'warmfs_rdma_port_bytes_total{instance="no-rate", device="mlx5_0", port="1", direction="received"}'
        values: 0+600x30
    alert_rule_test:
      - {eval_time: 10m, alertname: WarmfsLinkNearSaturation, exp_alerts: []}
      - eval_time: 20m
        alertname: WarmfsLinkNearSaturation
        exp_alerts:
          - exp_labels: {severity: medium, instance: bad, device: mlx5_0, port: "1"}
            exp_annotations:
              summary: "RDMA port mlx5_0/1 on bad is 90% full"
              action: &WarmfsLinkNearSaturation "Add NICs with --rdma-nics, or spread hot data with --replicas."

  - name: a mount keeps reading the origin itself
    interval: 1m
    input_series:
      - series: 'warmfs_fallback_reads_total{instance="bad"}'
        values: 0x9 10+10x10
      - series: 'warmfs_fallback_reads_total{instance="long-ago"}'
        values: 500x20
    alert_rule_test:
      - {eval_time: 12m, alertname: WarmfsReadsFallBackToOrigin, exp_alerts: []}
      - eval_time: 20m
        alertname: WarmfsReadsFallBackToOrigin
        exp_alerts:
          - exp_labels: {severity: medium, instance: bad}
            exp_annotations:
              summary: "bad reads from the origin for want of a worker"
              action: &WarmfsReadsFallBackToOrigin "Each mount now pays for its own reads. warmfs status says why the workers are lost."

  - name: a card stays hot
    interval: 1m
    input_series:
      - series: 'warmfs_rdma_temperature_celsius{instance="bad", device="mlx5_0"}'
        values: 60x9 97x10
      - series: 'warmfs_rdma_temperature_celsius{instance="warm", device="mlx5_0"}'
        values: 85x20
      - series: 'warmfs_rdma_temperature_celsius{instance="briefly", device="mlx5_0"}'
        values: 60x17 97x2
    alert_rule_test:
      - {eval_time: 12m, alertname: WarmfsNicHot, exp_alerts: []}
      - eval_time: 20m
        alertname: WarmfsNicHot
        exp_alerts:
          - exp_labels: {severity: medium, instance: bad, device: mlx5_0}
            exp_annotations:
              summary: "mlx5_0 on bad is at 97 C"
              action: &WarmfsNicHot "Check the fans and the airflow over the card, and its data sheet for its limit."

  - name: after two hours the connections multiply or dwindle
    interval: 1m
    input_series:
      - series: 'warmfs_worker_connections{instance="bad-many", transport="tcp"}'
        values: 100x119 400x30
      - series: 'warmfs_rdma_connections{instance="bad-few"}'
        values: 100x119 8x30
      - series: 'warmfs_worker_connections{instance="some-more", transport="tcp"}'
        values: 100x119 150x30
      - series: 'warmfs_worker_connections{instance="small", transport="tcp"}'
        values: 1x119 6x30
    alert_rule_test:
      - {eval_time: 125m, alertname: WarmfsUnusualConnectionCount, exp_alerts: []}
      - eval_time: 140m
        alertname: WarmfsUnusualConnectionCount
        exp_alerts:
          - exp_labels: {severity: medium, instance: bad-many}
            exp_annotations:
              summary: "bad-many has 400 connections, far from the usual"
              action: &WarmfsUnusualConnectionCount "Unless a job has begun or ended, look for mounts that were left behind or are cut off."
          - exp_labels: {severity: medium, instance: bad-few}
            exp_annotations:
              summary: "bad-few has 8 connections, far from the usual"
              action: *WarmfsUnusualConnectionCount

  - name: the origin is asked again for what was evicted
    interval: 1m
    input_series:
      - series: 'warmfs_cache_filled_bytes_total{instance="bad"}'
        values: 0+1e9x30
      - series: 'warmfs_cache_refilled_bytes_total{instance="bad"}'
        values: 0+8e8x30
      - series: 'warmfs_origin_bytes_total{instance="bad"}'
        values: 0+1e9x30
      - series: 'warmfs_cache_filled_bytes_total{instance="first-epoch"}'
        values: 0+1e9x30
      - series: 'warmfs_cache_refilled_bytes_total{instance="first-epoch"}'
        values: 0+0x30
      - series: 'warmfs_origin_bytes_total{instance="first-epoch"}'
        values: 0+1e9x30
      - series: 'warmfs_cache_filled_bytes_total{instance="from-disk"}'
        values: 0+1e9x30
      - series: 'warmfs_cache_refilled_bytes_total{instance="from-disk"}'
        values: 0+1e9x30
      - series: 'warmfs_origin_bytes_total{instance="from-disk"}'
        values: 0+0x30
      - series: 'warmfs_cache_filled_bytes_total{instance="trickle"}'
        values: 0+1e6x30
      - series: 'warmfs_cache_refilled_bytes_total{instance="trickle"}'
        values: 0+1e6x30
      - series: 'warmfs_origin_bytes_total{instance="trickle"}'
        values: 0+1e6x30
    alert_rule_test:
      - {eval_time: 10m, alertname: WarmfsCacheThrashing, exp_alerts: []}
      - eval_time: 30m
        alertname: WarmfsCacheThrashing
        exp_alerts:
          - exp_labels: {severity: medium, instance: bad}
            exp_annotations:
              summary: "80% of what bad fetches was cached before"
              action: &WarmfsCacheThrashing "Raise --cache-size, add workers or add a --disk-cache."

  - name: one process is upgraded, and another crashes three times
    interval: 1m
    input_series:
      - series: 'warmfs_restarts_total{instance="bad"}'
        values: 0x69 1x9 2x9 3x70
      - series: 'warmfs_restarts_total{instance="upgraded"}'
        values: 0x69 1x90
    alert_rule_test:
      - {eval_time: 85m, alertname: WarmfsRestarting, exp_alerts: []}
      - eval_time: 95m
        alertname: WarmfsRestarting
        exp_alerts:
          - exp_labels: {severity: low, instance: bad}
            exp_annotations:
              summary: "The serving process of bad keeps being replaced"
              action: "Run warmfs errors on it, and look in its log for why each one ended."
      - {eval_time: 140m, alertname: WarmfsRestarting, exp_alerts: []}

  - name: the configuration changes, and an hour passes
    interval: 1m
    input_series:
      - series: 'warmfs_config_hash{instance="bad"}'
        values: 11x9 22x70
      - series: 'warmfs_config_hash{instance="restarted"}'
        values: 11x7 stale _ 11x70
    alert_rule_test:
      - {eval_time: 9m, alertname: WarmfsConfigurationChanged, exp_alerts: []}
      - eval_time: 15m
        alertname: WarmfsConfigurationChanged
        exp_alerts:
          - exp_labels: {severity: low, instance: bad}
            exp_annotations:
              summary: "The flags or sources of bad have changed"
              action: &WarmfsConfigurationChanged "Check that it was meant, and that the other nodes have the same."
      - {eval_time: 75m, alertname: WarmfsConfigurationChanged, exp_alerts: []}

  - name: a card gets new firmware
    interval: 1m
    input_series:
      - series: 'warmfs_rdma_device_info{instance="bad", device="mlx5_0", firmware="1"}'
        values: 1x9 stale
      - series: 'warmfs_rdma_device_info{instance="bad", device="mlx5_0", firmware="2"}'
        values: _x12 1x8
      - series: 'warmfs_rdma_device_info{instance="two-cards", device="mlx5_0", firmware="1"}'
        values: 1x20
      - series: 'warmfs_rdma_device_info{instance="two-cards", device="mlx5_1", firmware="2"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: WarmfsFirmwareChanged, exp_alerts: []}
      - eval_time: 15m
        alertname: WarmfsFirmwareChanged
        exp_alerts:
          - exp_labels: {severity: low, instance: bad, device: mlx5_0}
            exp_annotations:
              summary: "The firmware or driver of mlx5_0 on bad has changed"
              action: &WarmfsFirmwareChanged "Run warmfs doctor --workers to see whether all nodes agree."
