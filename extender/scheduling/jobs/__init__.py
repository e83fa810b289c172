"""Placing every pod of a job at once: by their traffic, on nodes that belong together."""
