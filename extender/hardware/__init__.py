"""The accelerator catalogue, the device model and the topology tree. Pure."""
