groups:
  - name: xpu-extender
    rules:
      - alert: XpuExtenderNoLeader
        expr: max by (namespace) (xpu_extender_leader) == 0 or absent(xpu_extender_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No xpu-extender replica leads, so accelerator pods are not being scheduled.
      - alert: XpuExtenderStaleCache
        expr: max by (namespace, pod) (xpu_extender_cache_age_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has lost the API server. Its /readyz says why."
      - alert: XpuExtenderStuckLock
        # Below the five minutes after which a lock is broken, or this would never fire.
        expr: max by (namespace, node) (xpu_extender_node_lock_age_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The device plugin on {{ $labels.node }} has not released the node's lock."
      - alert: XpuExtenderUnreadableNode
        expr: max by (namespace) (xpu_extender_unreadable_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes with a damaged device annotation: {{ $value }}. `xpu-extender nodes` names them."
      - alert: XpuExtenderSlowFilter
        expr: >-
          histogram_quantile(0.99, sum by (namespace, le)
          (rate(xpu_extender_verb_duration_seconds_bucket{verb="filter"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1 in 100 filter calls takes more than 100 ms, and every pod behind it waits.
