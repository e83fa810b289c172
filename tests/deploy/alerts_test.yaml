# For `promtool test rules`. Each alert has a series that fires it and one that must not.
rule_files: [../../deploy/helm/files/alerts.yaml]
tests:
  - name: a leader is missed after a minute, but a handover is not
    interval: 30s
    input_series:
      - {series: 'xpu_extender_leader{namespace="x", pod="a"}', values: 1 0 0 0 0 0 0 0 0 0}
      - {series: 'xpu_extender_leader{namespace="x", pod="b"}', values: 0 0 0 1 1 0 0 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: XpuExtenderNoLeader}
      - eval_time: 4m
        alertname: XpuExtenderNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: x}
            exp_annotations: &no_leader
              summary: No xpu-extender replica leads, so accelerator pods are not being scheduled.
  - name: with no replica at all there is no leader either
    alert_rule_test:
      - eval_time: 2m
        alertname: XpuExtenderNoLeader
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *no_leader}]
  - name: a cache that only ages is stale, and a quiet one is not
    interval: 1m
    input_series:
      - {series: 'xpu_extender_cache_age_seconds{pod="a", resource="nodes"}', values: 0+60x6}
      - {series: 'xpu_extender_cache_age_seconds{pod="b", resource="nodes"}', values: 10x6}
    alert_rule_test:
      - eval_time: 5m
        alertname: XpuExtenderStaleCache
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations: {summary: a has lost the API server. Its /readyz says why.}
  - name: a stuck lock is reported once, before it is broken, and a busy node is not
    interval: 1m
    input_series:
      - {series: 'xpu_extender_node_lock_age_seconds{pod="a", node="stuck"}', values: 0+60x4}
      - {series: 'xpu_extender_node_lock_age_seconds{pod="b", node="stuck"}', values: 0+60x4}
      - {series: 'xpu_extender_node_lock_age_seconds{pod="a", node="busy"}', values: 2x4}
    alert_rule_test:
      - eval_time: 4m
        alertname: XpuExtenderStuckLock
        exp_alerts:
          - exp_labels: {severity: warning, node: stuck}
            exp_annotations: {summary: The device plugin on stuck has not released the node's lock.}
  - name: unreadable nodes are reported when they last
    interval: 1m
    input_series:
      - {series: 'xpu_extender_unreadable_nodes{pod="a"}', values: 1 1 0 2x7}
    alert_rule_test:
      - {eval_time: 6m, alertname: XpuExtenderUnreadableNode}
      - eval_time: 9m
        alertname: XpuExtenderUnreadableNode
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes with a damaged device annotation: 2. `xpu-extender nodes` names them."
  - name: slow filters are reported, and slow binds are not
    interval: 1m
    input_series:
      - {series: 'xpu_extender_verb_duration_seconds_bucket{namespace="slow", verb="filter", le="0.1"}', values: 0+95x15}
      - {series: 'xpu_extender_verb_duration_seconds_bucket{namespace="slow", verb="filter", le="1.0"}', values: 0+100x15}
      - {series: 'xpu_extender_verb_duration_seconds_bucket{namespace="slow", verb="filter", le="+Inf"}', values: 0+100x15}
      - {series: 'xpu_extender_verb_duration_seconds_bucket{namespace="fast", verb="bind", le="0.1"}', values: 0x15}
      - {series: 'xpu_extender_verb_duration_seconds_bucket{namespace="fast", verb="bind", le="1.0"}', values: 0+100x15}
      - {series: 'xpu_extender_verb_duration_seconds_bucket{namespace="fast", verb="bind", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: XpuExtenderSlowFilter
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slow}
            exp_annotations:
              summary: Over 1 in 100 filter calls takes more than 100 ms, and every pod behind it waits.
