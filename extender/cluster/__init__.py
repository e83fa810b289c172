"""The cache: nodes, devices, allocations and holds. No I/O."""
