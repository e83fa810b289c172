"""A real local control plane with simulated nodes, for the demo, tests and benchmarks."""
