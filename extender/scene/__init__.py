"""Racks, nodes, devices, links and level of detail. Pure."""
