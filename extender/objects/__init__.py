"""Kubernetes objects, as structs that name only the fields we read. Pure."""
