"""A job's traffic between its pods, and what a placement of them costs in time."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from extender.cluster.tables import Array
from extender.hardware.catalogue import Accelerator, accelerator
from extender.scheduling.jobs.sites import APART, distances
from extender.training.ranks import Axis, Ranks
from extender.training.spec import Spec
from extender.training.step_time import StepTime, bandwidth, step_time
from extender.training.traffic import Pattern, Traffic, traffic

# An assumption: each tier of switches above the rack is oversubscribed two to one.
_SLOWDOWN_FROM_RACK = (1, 2, 4, 8)
# Stands in for a model that the catalogue lacks. Only the ratios of its rates matter.
_TYPICAL = "h100-80gb"
# A larger all-to-all is sampled.
_MOST_PARTNERS = 16
# Between pods, the tensor axis weighs at least this many times all the others together.
_TENSOR_LEAD = 3


class Links(NamedTuple):
    """Link i carries `share[i]` of one axis's bytes between pods `a[i]` and `b[i]`.

    The rest of its bytes stay inside pods.
    """

    a: Array
    b: Array
    share: Array
    groups: Array
    """A row of pods for each of the axis's groups."""


@dataclass(frozen=True, eq=False)
class Graph:
    pods: int
    links: tuple[Links, ...]
    flows: tuple[Traffic, ...] = ()
    spec: Spec | None = None
    """None for a job that does not say what it trains, which is taken to be one ring."""


@lru_cache(maxsize=32)
def graph_of(spec: Spec | None, pods: int) -> Graph:
    if spec is None or spec.devices is None or spec.devices % pods:
        return Graph(pods, (_links(np.arange(pods)[None], Pattern.RING, pods),))
    ranks = Ranks(spec)
    flows = traffic(spec, ranks)
    per_pod = ranks.world // pods
    links = [_links(ranks.groups(flow.axis) // per_pod, flow.pattern, pods) for flow in flows]
    return Graph(pods, tuple(links), flows, spec)


def _links(groups: Array, pattern: Pattern, pods: int) -> Links:
    """`groups` has a row for each group, with the pod of each of its ranks."""
    all_groups, degree = groups.shape
    # Groups that start and end in the same pods run side by side through the same pods.
    _, firsts, copies = np.unique(
        groups[:, 0] * pods + groups[:, -1], return_index=True, return_counts=True
    )
    groups = groups[firsts]
    together = int(np.count_nonzero(groups[0] == groups[0, 0]))
    if degree % together or (groups[:, ::together] != groups[:, together - 1 :: together]).any():
        together = 1
    groups = groups[:, ::together]
    members = groups.shape[1]
    if pattern is Pattern.POINT_TO_POINT:
        a, b, each = groups[:, :-1], groups[:, 1:], 1 / (degree - 1)
    elif pattern is Pattern.RING or members == 1:
        a, b, each = groups, np.roll(groups, -1, axis=1), 1 / degree
    else:
        offsets = np.linspace(1, members - 1, min(members - 1, _MOST_PARTNERS)).round().astype(int)
        a = np.tile(groups, len(offsets))
        b = np.hstack([np.roll(groups, -offset, axis=1) for offset in offsets])
        each = (degree - together) / (degree - 1) / a.shape[1]
    shares = np.broadcast_to((copies * each / all_groups)[:, None], a.shape)[a != b]
    pairs, which = np.unique(
        (np.minimum(a, b) * pods + np.maximum(a, b))[a != b], return_inverse=True
    )
    return Links(pairs // pods, pairs % pods, np.bincount(which, shares, len(pairs)), groups)


@dataclass(frozen=True)
class Costs:
    """One job on one model of device. `sites` is always [scope, pod]."""

    graph: Graph
    model: Accelerator | None = None
    around: tuple[float, ...] = ()
    """Each axis's time for a byte, where `weights` is measured; by default, as in one rack."""

    @property
    def device(self) -> Accelerator:
        return self.model or accelerator(_TYPICAL)

    @cached_property
    def byte_seconds(self) -> Array:
        """By distance."""
        near, far = self.device.intra_node_bytes_per_s, self.device.inter_node_bytes_per_s
        seconds = [1 / near, 1 / near, *(slowdown / far for slowdown in _SLOWDOWN_FROM_RACK)]
        return np.maximum.accumulate(seconds)

    def spread(self, sites: Array) -> Array:
        """[axis, distance]: the share of each axis's bytes that travels each distance."""
        spread = np.zeros((len(self.graph.links), APART + 1))
        for row, links in zip(spread, self.graph.links, strict=True):
            apart = distances(sites.take(links.a, axis=1), sites.take(links.b, axis=1))
            row += np.bincount(apart, links.share, APART + 1)
            row[0] += 1 - row.sum()
        return spread

    def bytes_sent(self, sites: Array) -> Array:
        """By distance: what the whole job sends in one step."""
        if self.graph.spec is None or not self.graph.flows:
            return np.zeros(APART + 1)
        per_rank = np.array([flow.bytes for flow in self.graph.flows]) @ self.spread(sites)
        return np.asarray(per_rank * (self.graph.spec.devices or 1))

    def step(self, sites: Array) -> StepTime | None:
        return self._step(self.spread(sites) @ self.byte_seconds)

    def seconds(self, sites: Array) -> float:
        """What a placement minimises: the part of a step that is not arithmetic."""
        byte_seconds = self.spread(sites) @ self.byte_seconds
        extra = self._surcharges @ (byte_seconds - self.byte_seconds[0])
        return self._seconds(byte_seconds) + float(extra)

    def near(self, sites: Array) -> "Costs":
        """The same costs, with `weights` measured at this placement."""
        return replace(self, around=tuple(self.spread(sites) @ self.byte_seconds))

    @cached_property
    def weights(self) -> Array:
        """For each axis, how `seconds` grows with the time that one of its bytes takes."""
        usual = np.full(len(self.graph.links), self.byte_seconds[0])
        usual[[len(links.a) > 0 for links in self.graph.links]] = self.byte_seconds[2]
        usual = np.array(self.around) if self.around else usual
        nudges = np.diag(usual)
        slower = np.array([self._seconds(usual + nudge) for nudge in nudges])
        return np.asarray((slower - self._seconds(usual)) / usual + self._surcharges)

    @cached_property
    def edges(self) -> tuple[Array, Array, Array]:
        """Every link's two pods and weight: `seconds`, straightened into a sum over links."""
        links = self.graph.links
        weighted = [each.share * weight for each, weight in zip(links, self.weights, strict=True)]
        return (
            np.concatenate([each.a for each in links]),
            np.concatenate([each.b for each in links]),
            np.concatenate(weighted),
        )

    @cached_property
    def _surcharges(self) -> Array:
        """Bytes added to a light tensor axis, so that it still comes first.

        Its many small, blocking collectives suffer from latency, which bytes do not show.
        """
        surcharges = np.zeros(len(self.graph.links))
        shares = [float(links.share.sum()) for links in self.graph.links]
        between_pods = [
            flow.bytes * share for flow, share in zip(self.graph.flows, shares, strict=False)
        ]
        for at, flow in enumerate(self.graph.flows):
            if flow.axis is Axis.TP and shares[at]:
                others = sum(between_pods) - between_pods[at]
                surcharges[at] = max(_TENSOR_LEAD * others - between_pods[at], 0) / shares[at]
        return surcharges

    def _seconds(self, byte_seconds: Array) -> float:
        step = self._step(byte_seconds)
        return step.seconds - step.compute_seconds if step else float(byte_seconds.sum())

    def _step(self, byte_seconds: Array) -> StepTime | None:
        if self.graph.spec is None:
            return None
        rates: dict[Axis, float] = {
            flow.axis: bandwidth(flow, flow.degree, 1 / seconds, 1 / seconds)
            for flow, seconds in zip(self.graph.flows, byte_seconds.tolist(), strict=True)
        }
        return step_time(self.graph.spec, self.device, rates)
