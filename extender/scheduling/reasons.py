"""Why a node is refused. Schedulers group by text, so no text carries a per-node figure."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extender.cluster.tables import Array, Numbering


class Reason(NamedTuple):
    label: str
    """For metrics: one of a small fixed set."""
    text: str
    never: bool = True
    """Evicting pods from the node would not help."""


FITS = "fits"
UNKNOWN_NODE = Reason("unknown_node", "node is not in the extender's cache yet", never=False)
BUSY = Reason("busy", "devices are in use", never=False)
HELD = Reason("held", "room is held for another job", never=False)
NO_CPU = Reason("host_busy", "not enough free CPU", never=False)
NO_HOST_MEMORY = Reason("host_busy", "not enough free host memory", never=False)
UNHEALTHY = Reason("unhealthy", "too few healthy devices: some are unhealthy or cordoned")
TOO_FEW = Reason("too_few_devices", "too few devices that can serve the pod together")
FABRIC_DOWN = Reason("fabric_down", "no usable RDMA port")


def no_devices(resource: str) -> Reason:
    return Reason("no_devices", f"no {resource} devices")


def bad_request(text: str) -> Reason:
    return Reason("bad_request", text)


@dataclass(slots=True)
class Verdicts:
    """A code for each of some nodes: 0 if the pod fits there, else the number of a reason."""

    codes: Array
    reasons: Numbering[Reason]

    @classmethod
    def passing(cls, nodes: int) -> "Verdicts":
        return cls(np.zeros(nodes, np.int16), Numbering())

    def refuse(self, where: Array | int | slice, reason: Reason) -> None:
        """Overrules whatever was said of those nodes before."""
        self.codes[where] = self.reasons.number(reason)

    def add(self, codes: Array) -> None:
        """Merge in more codes. The first reason stands, unless only the later one is final."""
        replaced = (self.codes == 0) | (self.final(codes) & ~self.final(self.codes))
        np.copyto(self.codes, codes, where=replaced)

    def final(self, codes: Array) -> Array:
        """For each code, whether it is a refusal that no eviction would change."""
        return np.array([False] + [reason.never for reason in self.reasons.values]).take(codes)

    def reason(self, at: int) -> Reason | None:
        return self.reasons.values[self.codes[at] - 1] if self.codes[at] else None

    def counts(self) -> list[tuple[Reason, int]]:
        """Each reason that was given, with its number of nodes."""
        counts = np.bincount(self.codes).tolist()[1:]
        return [pair for pair in zip(self.reasons.values, counts, strict=False) if pair[1]]
