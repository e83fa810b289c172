"""Where each node is, as numbers in the cache's columns."""

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array, Numbering
from extender.hardware.topology import LEVELS, Location
from extender.objects.quantity import amount
from extender.settings import Settings

# How far apart two places can be, nearest first. After these comes "near nothing".
SCOPES = ("node", *LEVELS)
NODE, DOMAIN, RACK, BLOCK, ZONE, APART = range(len(SCOPES) + 1)


class Sites:
    def __init__(self, cache: Cache, settings: Settings) -> None:
        self._cache = cache
        self._settings = settings
        self._names: Numbering[str] = Numbering()
        cache.on_node.append(self.relocate)
        for name in cache.names():
            self.relocate(name)

    def location(self, name: str) -> Location:
        host = self._cache.host(name)
        return self._settings.topology.locate(host.node.metadata.labels) if host else Location()

    def relocate(self, name: str) -> None:
        host, hosts = self._cache.host(name), self._cache.hosts
        if host is None:
            return
        # A missing label gets a number of the node's own, so that it equals nobody's.
        hosts.site[:, host.row] = [host.row] + [
            self._names.number(path) if path else -host.row for path in self.location(name)
        ]
        hosts.has_fabric[host.row] = self._settings.pools.has_fabric(
            host.node.metadata.labels,
            {key: amount(each) for key, each in host.node.status.allocatable.items()},
            host.findings.fabric.name.lower(),
        )


def distances(sites: Array, others: Array) -> Array:
    """The nearest scope that holds both. Each has the scope first; the other axes broadcast."""
    apart = np.ones(np.broadcast_shapes(sites.shape[1:], others.shape[1:]), bool)
    found = np.zeros(apart.shape, np.int8)
    for mine, theirs in zip(sites, others, strict=True):
        apart &= mine != theirs
        found += apart
    return found
