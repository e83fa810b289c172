"""The cluster as a map: racks, nodes, devices, and the traffic of a job between them. Pure."""
