# What the chart knows of the device plugins. A test holds it to the extender's own tables.
# The slice resources are in kube-scheduler.yaml.
deviceResources:
  - nvidia.com/gpu
  - nvidia.com/gpu.shared
  - amd.com/gpu
  - volcano.sh/vgpu-number
  - huawei.com/vnpu-number
  - huawei.com/vgpu-number
  - huawei.com/npu
  - huawei.com/Ascend310
  - huawei.com/Ascend310P
  - huawei.com/Ascend910
  - huawei.com/Ascend910A
  - huawei.com/Ascend910B2
  - huawei.com/Ascend910B3
  - huawei.com/Ascend910B4
  - huawei.com/Ascend910B4-1
  - huawei.com/Ascend910C
# Regular expressions for the pod annotations and labels that record an assignment.
assignmentKeys:
  - (hami\.io|huawei\.com|volcano\.sh)/(.+-)?devices-(allocated|to-allocate)
  - (hami\.io|huawei\.com|volcano\.sh)/(bind-(phase|time)|v[gn]pu-(node|time|ids-new|mig-allocations))
  - huawei\.com/(npu|AscendReal|Ascend[0-9][-0-9A-Z]*)
  - predicate-time
