# The one kube-scheduler configuration, for the chart and the sandbox alike.
# Each adds only where things are: the extender's address and certificates, and the lease.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# kube-scheduler samples nodes before it asks an extender, and the sample may hold none that fits.
percentageOfNodesToScore: 100
# A bind that met a busy lock is tried again soon, not after the default 10 s.
podMaxBackoffSeconds: 2
clientConnection:
  qps: 500
  burst: 1000
profiles:
  - schedulerName: xpu-scheduler
    pluginConfig:
      - name: NodeResourcesFit
        args:
          # The sizes of slices, which no node advertises. Device counts stay checked:
          # kube-scheduler preempts only for what it counts itself.
          ignoredResources:
            - nvidia.com/gpumem
            - nvidia.com/gpumem-percentage
            - nvidia.com/gpucores
            - nvidia.com/priority
            - huawei.com/vnpu-cores
            - huawei.com/vnpu-memory.1Gi
            - huawei.com/vgpu-cores
            - huawei.com/vgpu-memory.1Gi
            - huawei.com/vnpu-type.NPU-ASCEND-910B2
            - huawei.com/vnpu-type.NPU-ASCEND-910B3
            - huawei.com/vnpu-type.NPU-ASCEND-910B4
            - huawei.com/vnpu-type.NPU-ASCEND-910B4-1
            - huawei.com/vnpu-type.NPU-ASCEND-310P3
            - huawei.com/Ascend910A-memory
            - huawei.com/Ascend910A-core
            - huawei.com/Ascend910B2-memory
            - huawei.com/Ascend910B2-core
            - huawei.com/Ascend910B3-memory
            - huawei.com/Ascend910B3-core
            - huawei.com/Ascend910B4-memory
            - huawei.com/Ascend910B4-core
            - huawei.com/Ascend910B4-1-memory
            - huawei.com/Ascend910B4-1-core
            - huawei.com/Ascend910C-memory
            - huawei.com/Ascend910C-core
            - huawei.com/Ascend310P-memory
            - huawei.com/Ascend310P-core
      - name: DefaultPreemption
        args:
          # By default we are shown victims on a tenth of the nodes, too few for a large job.
          minCandidateNodesPercentage: 100
extenders:
  # No managedResources: a pod with only DRA claims names no resource, and would be missed.
  - filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    # One point of ours outweighs the built-in scores that spread pods over nodes.
    weight: 50
    nodeCacheCapable: true
    # If ignorable, a failed bind would fall to the default binder, which assigns no device.
    ignorable: false
    # A bind may queue for its node's lock.
    httpTimeout: 30s
