image:
  # Build it with the repository's Dockerfile, and push it where your nodes can pull.
  repository: xpu-extender
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads; the others keep a warm cache.
replicas: 2
# How long standbys wait for a leader that has gone silent.
leaseSeconds: 10
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 4Gi}

# These three apply to the scheduler's pods as well.
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: []

# Filter passes only this many of the best nodes, which speeds kube-scheduler up. 0 passes all.
shortlist: 1

# The service's settings file. `scheduling.memoryCheck: observe` refuses nothing for its memory.
settings:
  scheduling:
    memoryCheck: enforce
    enforceNamespaces: []

scheduler:
  # Run a second kube-scheduler. If false, the notes print the stanza for an existing one.
  enabled: true
  name: xpu-scheduler
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    # The cluster's own version if empty.
    tag: ""
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  # If false, only pods that name an accelerator resource are sent to the extender: the others
  # are placed even while it is down, but so are pods with only DRA claims, unchecked.
  sendEveryPod: true
  # Resource names beyond the defaults, for a plugin whose names were changed.
  extraDeviceResources: []
  extraSliceResources: []

tls:
  # Have cert-manager issue and renew the certificates, in place of the chart.
  certManager: false

api:
  # Serve the API, gRPC and the page beyond loopback, with TLS and Kubernetes tokens.
  expose: false
  # A TLS Secret for the name that callers use. The chart's own certificate if empty.
  tlsSecret: ""

admission:
  # Let only the extender, schedulers and device plugins write a pod's device assignment.
  enabled: true
  # Deny, or Warn or Audit to see first whom it would stop.
  action: Deny
  # Count whoever may write nodes, or bind pods in every namespace, as a plugin or scheduler.
  recogniseByPermission: true
  # Allowed whatever their permissions, such as system:serviceaccount:velero:velero.
  users: []
  groups: []
  # Regular expressions for further keys to protect.
  extraKeys: []

networkPolicy:
  enabled: true
  # NetworkPolicy peers. Empty admits any.
  metricsFrom: []
  apiFrom: []

monitoring:
  # The first two need the Prometheus Operator; the dashboard is a ConfigMap for Grafana's sidecar.
  serviceMonitor: false
  alerts: false
  dashboard: false
  # Added to the ServiceMonitor and the PrometheusRule, for a Prometheus that selects by label.
  labels: {}

volcano:
  # Open a listener for Volcano's verbs, guarded by a token.
  enabled: false
  namespace: volcano-system

agent:
  # Report devices and RDMA ports from each node. Its pods need the privileged security profile.
  enabled: false
  nodeSelector: {kubernetes.io/os: linux}
  # Such as `nvidia`, where that runtime is not the nodes' default.
  runtimeClassName: ""
  # Mount the Ascend driver and npu-smi, and run privileged as they require.
  ascend: false
  podResourcesPath: /var/lib/kubelet/pod-resources
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 256Mi}
