"""A job's traffic as lines on the map: one for each type between two places.

Between racks a line joins their centres, inside a rack two nodes, and inside a node its devices.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.scene.job import Job
from extender.scene.layout import DEVICE_SIZE, Layout, device_frame
from extender.scene.site import Site
from extender.training.ranks import Axis
from extender.training.traffic import Pattern, Traffic, traffic
from extender.v1 import scene_pb2 as pb

MOST_LINKS = 8_000
_MOST_PAIRS = 4_000_000  # of nodes in one all-to-all; past this the sums alone take seconds

TYPES = ("tp", "cp", "ep", "fsdp", "dp", "pp")
_SCOPES = ("rack", "node", "device")  # when there are too many links, the last are dropped first
_SHARDED = (Axis.SHARD, Axis.EXPERT_SHARD)
_TYPE_OF = {Axis.TP: "tp", Axis.ETP: "tp", Axis.CP: "cp", Axis.EP: "ep", Axis.PP: "pp"}

Indexes = NDArray[np.int64]
Edges = tuple[Indexes, Indexes, NDArray[np.float64]]  # two nodes, and the bytes between them


class Link(NamedTuple):
    traffic: str
    scope: str
    source: Site
    target: Site
    """With scope rack, each is one of the job's nodes in that rack."""
    bytes_per_step: float

    @property
    def ends(self) -> tuple[str, str]:
        if self.scope == "rack":
            return self.source.location.rack, self.target.location.rack
        return self.source.view.name, self.target.view.name

    @property
    def id(self) -> str:
        return ":".join((self.traffic, self.scope, *dict.fromkeys(self.ends)))

    @property
    def transport(self) -> str:
        return self.source.transport_to(self.target)


class Wiring:
    """`part` is a scene that holds only these links, their sums and what should be said of them."""

    def __init__(self, job: Job | None, layout: Layout) -> None:
        self.links: list[Link] = []
        self.part = pb.Scene(warnings=job.warnings if job else ())
        if job is None or job.training is None:
            return
        self._layout = layout
        self._spans: dict[Site, list[int]] = defaultdict(list)
        node_of_rank = np.full(job.ranks.world, -1)
        number = {site: at for at, site in enumerate(dict.fromkeys(s for s, _ in job.members))}
        for site, (pod, positions) in job.members:
            if positions and (first := job.first_rank(pod)) is not None:
                node_of_rank[first : first + pod.devices] = number[site]
                self._spans[site] += positions
        self._sites = list(number)
        self._warn_of_gaps(node_of_rank)

        edges: defaultdict[str, list[Edges]] = defaultdict(list)
        fully_sharded = job.training.spec.parallelism.zero == 3
        for flow in traffic(job.training.spec, job.ranks):
            data = "fsdp" if fully_sharded and flow.axis in _SHARDED else "dp"
            groups = node_of_rank[job.ranks.groups(flow.axis)]
            edges[_TYPE_OF.get(flow.axis, data)] += self._edges(flow, groups)
        self._merge({name: edges[name] for name in TYPES if edges[name]})
        for link in self.links:
            self._draw(link)

    def _warn_of_gaps(self, node_of_rank: Indexes) -> None:
        if missing := int((node_of_rank < 0).sum()):
            self.part.warnings.append(
                f"{missing:,} of its {len(node_of_rank):,} ranks are on no device that we know of, "
                "so their traffic is not shown"
            )
        if len(self._sites) > 1 and not all(site.location.rack for site in self._sites):
            self.part.warnings.append(
                "not all of its nodes have a rack label, so more may cross racks than is shown"
            )

    def _edges(self, flow: Traffic, groups: Indexes) -> Iterator[Edges]:
        """`groups` holds the node of each rank, or -1."""
        if flow.pattern is Pattern.RING:
            yield groups.ravel(), np.roll(groups, -1, 1).ravel(), np.full(groups.size, flow.bytes)
        elif flow.pattern is Pattern.POINT_TO_POINT:
            before, after = groups[:, :-1].ravel(), groups[:, 1:].ravel()
            yield before, after, np.full(len(after), flow.bytes * groups.size / len(after))
        else:
            yield from self._all_to_all(flow, groups)

    def _all_to_all(self, flow: Traffic, groups: Indexes) -> Iterator[Edges]:
        # Pair the nodes of a group, not its ranks: there are 64 times fewer pairs.
        base, each = len(self._sites), flow.bytes / (flow.degree - 1)
        keys = np.arange(len(groups))[:, None] * base + groups
        keys, ranks = np.unique(keys[groups >= 0], return_counts=True)
        group, node = np.divmod(keys, base)
        widest = int(np.bincount(group).max(initial=0))
        if len(node) * widest > 2 * _MOST_PAIRS:
            self.part.warnings.append(f"its {flow.axis} groups span too many nodes to be shown")
            return
        yield node, node, ranks * (ranks - 1.0) * each
        for apart in range(1, widest):
            first = np.flatnonzero(group[:-apart] == group[apart:])
            yield node[first], node[first + apart], 2.0 * ranks[first] * ranks[first + apart] * each

    def _merge(self, edges: dict[str, list[Edges]]) -> None:
        # A rack is stood for by the job's first node in it; -1 for a node with no rack.
        firsts: dict[str, int] = {"": -1}
        rack_of = np.array(
            [firsts.setdefault(site.location.rack, at) for at, site in enumerate(self._sites)]
        )
        found: list[tuple[int, str, Edges]] = []
        for name, parts in edges.items():
            a, b, volume = (np.concatenate(column) for column in zip(*parts, strict=True))
            sent = (a >= 0) & (b >= 0) & (volume > 0)
            a, b, volume = a[sent], b[sent], volume[sent]
            crosses = (rack_of[a] != rack_of[b]) & (rack_of[a] >= 0) & (rack_of[b] >= 0)
            a, b = np.where(crosses, rack_of[a], a), np.where(crosses, rack_of[b], b)
            for scope, chosen in enumerate((crosses, ~crosses & (a != b), a == b)):
                found.append((scope, name, self._summed(a[chosen], b[chosen], volume[chosen])))
            if len(volume):
                self.part.traffic.add(
                    traffic=name,
                    bytes_per_step=volume.sum(),
                    cross_rack_bytes_per_step=volume[crosses].sum(),
                )
        for scope, name in enumerate(_SCOPES):
            self._keep_heaviest(name, [(kind, each) for at, kind, each in found if at == scope])
        if (total := sum(len(each[0]) for _, _, each in found)) > len(self.links):
            self.part.warnings.append(
                f"{len(self.links):,} of its {total:,} links are shown: those between racks "
                "first, and the heaviest first"
            )

    def _summed(self, a: Indexes, b: Indexes, volume: NDArray[np.float64]) -> Edges:
        base = len(self._sites)
        pairs, which = np.unique(np.minimum(a, b) * base + np.maximum(a, b), return_inverse=True)
        return pairs // base, pairs % base, np.bincount(which, volume).astype(np.float64)

    def _keep_heaviest(self, scope: str, by_type: list[tuple[str, Edges]]) -> None:
        room, links = MOST_LINKS - len(self.links), []
        for name, (a, b, volume) in by_type:
            for at in np.argsort(-volume, kind="stable")[:room]:
                ends = sorted((self._sites[a[at]], self._sites[b[at]]), key=self._reading_order)
                links.append(Link(name, scope, ends[0], ends[1], float(volume[at])))
        self.links += sorted(links, key=lambda link: -link.bytes_per_step)[:room]

    def _reading_order(self, site: Site) -> tuple[int, ...]:
        rack, node = self._layout.racks[site.location.rack], self._layout.nodes[site.view.name]
        return rack.y, rack.x, node.x, node.y

    def _draw(self, link: Link) -> None:
        between_stages = link.traffic == "pp"
        links = self.part.column_links if between_stages else self.part.row_links
        if link.scope == "rack":
            points = [self._layout.racks[rack].centre for rack in link.ends]
        elif link.scope == "node":
            # Each list takes one side of the rack.
            frames = [self._layout.nodes[node] for node in link.ends]
            points = [(f.x if between_stages else f.x + f.width, f.centre[1]) for f in frames]
        else:
            links = self.part.bus_links
            node, span = self._layout.nodes[link.source.view.name], self._spans[link.source]
            frames = [device_frame(node, position) for position in (min(span), max(span))]
            points = [(frame.centre[0], frame.y + DEVICE_SIZE) for frame in frames]
        start, end = (pb.ScenePoint(x=x, y=y) for x, y in points)
        links.add(
            id=link.id,
            start=start,
            end=end,
            traffic=link.traffic,
            scope=link.scope,
            transport=link.transport,
            bytes_per_step=link.bytes_per_step,
        )
