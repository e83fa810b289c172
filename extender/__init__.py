"""A kube-scheduler and Volcano extender for GPU and NPU training clusters."""
