"""The running service: scheduler protocols, API transports and metrics."""
