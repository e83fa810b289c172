# A Grafana dashboard, which the chart turns into JSON. Every replica reports the whole cluster,
# so cluster figures take the maximum over replicas before they are summed.
uid: xpu-extender
title: xpu-extender
schemaVersion: 39
refresh: 30s
time: {from: now-6h, to: now}
templating:
  list:
    - {name: source, label: Prometheus, type: datasource, query: prometheus}
    - name: namespace
      type: query
      datasource: &source {type: prometheus, uid: $source}
      query: label_values(xpu_extender_leader, namespace)
      refresh: 2
panels:
  - title: Leaders
    type: stat
    datasource: *source
    gridPos: {x: 0, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: sum(xpu_extender_leader{namespace="$namespace"})
  - title: Ready replicas
    type: stat
    datasource: *source
    gridPos: {x: 4, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: sum(xpu_extender_ready{namespace="$namespace"})
  - title: Waiting pods
    type: stat
    datasource: *source
    gridPos: {x: 8, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: max(xpu_extender_waiting_pods{namespace="$namespace"})
  - title: Unreadable nodes
    type: stat
    datasource: *source
    gridPos: {x: 12, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: max(xpu_extender_unreadable_nodes{namespace="$namespace"})
  - title: Lost devices
    type: stat
    datasource: *source
    gridPos: {x: 16, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: max(xpu_extender_lost_devices{namespace="$namespace"})
  - title: Oldest node lock
    type: stat
    datasource: *source
    gridPos: {x: 20, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: max(xpu_extender_node_lock_age_seconds{namespace="$namespace"}) or vector(0)
  - title: Devices
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {unit: none}}
    targets:
      - refId: A
        expr: sum by (model, state) (max without (instance, pod) (xpu_extender_devices{namespace="$namespace"}))
        legendFormat: "{{model}} {{state}}"
  - title: Device memory in use
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {unit: percentunit}}
    targets:
      - refId: A
        expr: sum by (model) (max without (instance, pod) (xpu_extender_device_memory_used_bytes{namespace="$namespace"})) / sum by (model) (max without (instance, pod) (xpu_extender_device_memory_bytes{namespace="$namespace"}))
        legendFormat: "{{model}}"
  - title: Filter and prioritize
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: histogram_quantile(0.5, sum by (verb, le) (rate(xpu_extender_verb_duration_seconds_bucket{namespace="$namespace", verb=~"filter|prioritize"}[$__rate_interval])))
        legendFormat: "{{verb}} median"
      - refId: B
        expr: histogram_quantile(0.99, sum by (verb, le) (rate(xpu_extender_verb_duration_seconds_bucket{namespace="$namespace", verb=~"filter|prioritize"}[$__rate_interval])))
        legendFormat: "{{verb}} p99"
  - title: Binds
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (outcome) (rate(xpu_extender_binds_total{namespace="$namespace"}[$__rate_interval]))
        legendFormat: "{{outcome}}"
  - title: Nodes judged, by reason
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (reason) (rate(xpu_extender_verdicts_total{namespace="$namespace"}[$__rate_interval]))
        legendFormat: "{{reason}}"
  - title: Memory verdicts
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 20, w: 12, h: 8}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: sum by (verdict, enforced) (rate(xpu_extender_memory_checks_total{namespace="$namespace"}[$__rate_interval]))
        legendFormat: "{{verdict}}, enforced {{enforced}}"
  - title: Cache age
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: max by (pod) (xpu_extender_cache_age_seconds{namespace="$namespace"})
        legendFormat: "{{pod}}"
  - title: Resident memory
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    fieldConfig: {defaults: {unit: bytes}}
    targets:
      - refId: A
        expr: sum by (pod) (xpu_extender_process_resident_memory_bytes{namespace="$namespace"})
        legendFormat: "{{pod}}"
