apiVersion: v2
name: xpu-extender
description: Schedules GPU and NPU training jobs by the memory and the fabric that they need
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy, and tokens that name their pod's node.
kubeVersion: ">=1.30.0-0"
