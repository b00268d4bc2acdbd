# Prometheus's rules for warmfs. docs/monitoring.md explains them, and alerts_test.yml tests them.
groups:
  # A baseline is the median of a day. It leaves out the last half hour, so that a fault does not
  # become its own baseline, and it exists once there are 60 samples.
  - name: warmfs-baselines
    interval: 1m
    rules:
      - record: instance:warmfs_read_seconds:mean5m
        expr: |
          sum by (job, instance) (rate(warmfs_fuse_request_seconds_sum{op="read"}[5m]))
            / (sum by (job, instance) (rate(warmfs_fuse_request_seconds_count{op="read"}[5m])) > 0)
          or
          sum by (job, instance) (rate(warmfs_worker_request_seconds_sum{op="read"}[5m]))
            / (sum by (job, instance) (rate(warmfs_worker_request_seconds_count{op="read"}[5m])) > 0)
      # How many reads are in hand, on average. A few stray cold ones are slow, but hold nothing up.
      - record: instance:warmfs_read_seconds:rate5m
        expr: |
          sum by (job, instance) (rate(warmfs_fuse_request_seconds_sum{op="read"}[5m]))
          or sum by (job, instance) (rate(warmfs_worker_request_seconds_sum{op="read"}[5m]))
      - record: instance:warmfs_read_seconds:baseline
        expr: |
          quantile_over_time(0.5, instance:warmfs_read_seconds:mean5m[1d] offset 30m)
          and count_over_time(instance:warmfs_read_seconds:mean5m[1d] offset 30m) >= 60
      - record: instance:warmfs_connections:sum
        expr: |
          sum by (job, instance) (warmfs_worker_connections)
          or sum by (job, instance) (warmfs_rdma_connections)
      - record: instance:warmfs_connections:baseline
        expr: |
          quantile_over_time(0.5, instance:warmfs_connections:sum[1d] offset 30m)
          and count_over_time(instance:warmfs_connections:sum[1d] offset 30m) >= 60

  - name: warmfs-high
    rules:
      # A port that has no cable was never up. One whose device has gone has no series.
      - alert: WarmfsPortDown
        expr: |
          max_over_time(warmfs_rdma_port_up[1d]) == 1
          unless warmfs_rdma_port_up == 1
          and on (job, instance) warmfs_build_info
        for: 1m
        labels: {severity: high}
        annotations:
          summary: "RDMA port {{ $labels.device }}/{{ $labels.port }} is down on {{ $labels.instance }}"
          action: "Run warmfs doctor there. Check the cable, the switch port and the driver."

      - alert: WarmfsErrorRate
        expr: |
          sum by (job, instance) (rate(warmfs_fuse_errors_total[5m]))
            / sum by (job, instance) (rate(warmfs_fuse_request_seconds_count[5m])) > 0.01
          or
          sum by (job, instance) (rate(warmfs_worker_errors_total[5m]))
            / sum by (job, instance) (rate(warmfs_worker_request_seconds_count[5m])) > 0.01
        for: 2m
        labels: {severity: high}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail on {{ $labels.instance }}"
          action: "Run warmfs errors on it for the causes."

      - alert: WarmfsLatencyFarOffBaseline
        expr: |
          instance:warmfs_read_seconds:mean5m > 5 * instance:warmfs_read_seconds:baseline + 0.005
          and instance:warmfs_read_seconds:rate5m > 0.01
        for: 10m
        labels: {severity: high}
        annotations:
          summary: "Reads take {{ $value | humanizeDuration }} on {{ $labels.instance }}, over five times the usual"
          action: "Run warmfs top on it for the bottleneck."

      # Once for a worker, however many mounts miss it. The second half needs no mount.
      - alert: WarmfsWorkerDown
        expr: |
          group by (job, peer) (warmfs_peer_up == 0)
          or
          group by (job, peer) (label_replace(
            up == 0 and on (job, instance) last_over_time(warmfs_build_info{role="worker"}[1d]),
            "peer", "$1", "instance", "(.*)"))
        for: 1m
        labels: {severity: high}
        annotations:
          summary: "Worker {{ $labels.peer }} is down or frozen"
          action: "Read its log and start it again. warmfs status on a mount says how it was lost."

  - name: warmfs-medium
    rules:
      - alert: WarmfsLinkNearSaturation
        expr: |
          max without (direction) (rate(warmfs_rdma_port_bytes_total[5m]))
            / (warmfs_rdma_port_rate_bytes_per_second > 0) > 0.85
        for: 10m
        labels: {severity: medium}
        annotations:
          summary: "RDMA port {{ $labels.device }}/{{ $labels.port }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          action: "Add NICs with --rdma-nics, or spread hot data with --replicas."

      - alert: WarmfsReadsFallBackToOrigin
        expr: rate(warmfs_fallback_reads_total[5m]) > 0
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: "{{ $labels.instance }} reads from the origin for want of a worker"
          action: "Each mount now pays for its own reads. warmfs status says why the workers are lost."

      - alert: WarmfsNicHot
        expr: warmfs_rdma_temperature_celsius > 90
        for: 5m
        labels: {severity: medium}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is at {{ $value }} C"
          action: "Check the fans and the airflow over the card, and its data sheet for its limit."

      - alert: WarmfsUnusualConnectionCount
        expr: |
          instance:warmfs_connections:sum > 2 * instance:warmfs_connections:baseline + 10
          or instance:warmfs_connections:sum < instance:warmfs_connections:baseline / 2 - 10
        for: 15m
        labels: {severity: medium}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} connections, far from the usual"
          action: "Unless a job has begun or ended, look for mounts that were left behind or are cut off."

      # What comes back from a disk tier costs the origin nothing.
      - alert: WarmfsCacheThrashing
        expr: |
          rate(warmfs_cache_refilled_bytes_total[10m])
            / (rate(warmfs_cache_filled_bytes_total[10m]) > 1e6) > 0.3
          and rate(warmfs_origin_bytes_total[10m]) > rate(warmfs_cache_filled_bytes_total[10m]) / 2
        for: 15m
        labels: {severity: medium}
        annotations:
          summary: "{{ $value | humanizePercentage }} of what {{ $labels.instance }} fetches was cached before"
          action: "Raise --cache-size, add workers or add a --disk-cache."

  - name: warmfs-low
    rules:
      - alert: WarmfsMildSlowdown
        expr: |
          instance:warmfs_read_seconds:mean5m > 1.5 * instance:warmfs_read_seconds:baseline + 0.0002
          and instance:warmfs_read_seconds:rate5m > 0.01
          unless
          instance:warmfs_read_seconds:mean5m > 5 * instance:warmfs_read_seconds:baseline + 0.005
        for: 30m
        labels: {severity: low}
        annotations:
          summary: "Reads take {{ $value | humanizeDuration }} on {{ $labels.instance }}, over 1.5 times the usual"
          action: "See on the dashboard which part of a request's time has grown."

      - alert: WarmfsRestarting
        expr: increase(warmfs_restarts_total[1h]) > 2.5
        labels: {severity: low}
        annotations:
          summary: "The serving process of {{ $labels.instance }} keeps being replaced"
          action: "Run warmfs errors on it, and look in its log for why each one ended."

      - alert: WarmfsConfigurationChanged
        expr: changes(warmfs_config_hash[1h]) > 0
        labels: {severity: low}
        annotations:
          summary: "The flags or sources of {{ $labels.instance }} have changed"
          action: "Check that it was meant, and that the other nodes have the same."

      - alert: WarmfsFirmwareChanged
        expr: count by (job, instance, device) (last_over_time(warmfs_rdma_device_info[1d])) > 1
        labels: {severity: low}
        annotations:
          summary: "The firmware or driver of {{ $labels.device }} on {{ $labels.instance }} has changed"
          action: "Run warmfs doctor --workers to see whether all nodes agree."
