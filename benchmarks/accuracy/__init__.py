"""The memory analysis against measured runs."""
