"""Node probes."""
