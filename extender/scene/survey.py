"""The scene's model. It is kept between calls, and works out again only what a change touches."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, islice

from extender.cluster.views import NodeView
from extender.scene.job import Job, Seat
from extender.scene.layout import (
    DEVICE_COLUMNS,
    DEVICE_PITCH,
    DEVICE_SIZE,
    Frame,
    Layout,
    device_frame,
)
from extender.scene.links import Wiring
from extender.scene.site import Holding, Site, granted_bytes, job_name, model_name
from extender.settings import Settings
from extender.units import GIB
from extender.v1 import scene_pb2 as pb

_REMEMBERED_CHANGES = 256
_REMEMBERED_WIRINGS = 8

_Members = dict[tuple[str, str], tuple[Site, Holding]]  # by node and pod


@dataclass(slots=True)
class Change:
    nodes: set[str] = field(default_factory=set)
    jobs: dict[int, str] = field(default_factory=dict)
    """Names by key, of those that ended too."""


class Survey:
    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}
        self.jobs: dict[str, Job] = {}
        self.layout = Layout({})
        self.revision = 0
        self._changes: deque[Change] = deque(maxlen=_REMEMBERED_CHANGES)
        self._members: defaultdict[str, _Members] = defaultdict(dict)
        self._job_keys = count(1)
        self._nodes: dict[str, pb.SceneNode] = {}
        self._wirings: dict[Job | None, Wiring] = {}

    def update(self, views: Mapping[str, NodeView], settings: Settings) -> "Survey":
        """A node has changed if its view is another object. Nodes with no devices are left out."""
        old = [site for name, site in self.sites.items() if views.get(name) is not site.view]
        for site in old:
            del self.sites[site.view.name]
            for key, (pod, _) in site.holdings.items():
                del self._members[job_name(pod)][site.view.name, key]
        unseen = (view for name, view in views.items() if name not in self.sites)
        new = [Site(view, settings) for view in unseen if view.devices or view.problems]
        for site in new:
            self.sites[site.view.name] = site
            for key, holding in site.holdings.items():
                self._members[job_name(holding.pod)][site.view.name, key] = site, holding
        if not (old or new):
            return self

        change = Change({site.view.name for site in old + new})
        for name in sorted({job_name(pod) for site in old + new for pod in site.view.pods}):
            self._renew_job(name, change)
        self.revision += 1
        if _footprints(old) == _footprints(new):
            self._changes.append(change)
            for name in change.nodes:
                self._nodes.pop(name, None)
        else:
            self.layout = Layout({name: site.footprint for name, site in self.sites.items()})
            for remembered in (self._changes, self._nodes, self._wirings):
                remembered.clear()
        return self

    def _renew_job(self, name: str, change: Change) -> None:
        before, members = self.jobs.pop(name, None), self._members[name]
        key = before.key if before else next(self._job_keys)
        change.jobs[key] = name
        if not members:
            del self._members[name]
            return
        job = self.jobs[name] = Job(key, name, (members[each] for each in sorted(members)))
        # One more pod can change a job's size, and so the ranks on nodes that did not change.
        if before and before.training != job.training:
            change.nodes.update(site.view.name for site, _ in job.members)

    def changed_since(self, revision: int) -> Change | None:
        """None if something has moved since, or if that was too long ago."""
        if self.revision - revision > len(self._changes):
            return None
        since = Change()
        for change in islice(reversed(self._changes), self.revision - revision):
            since.nodes |= change.nodes
            since.jobs |= change.jobs
        return since

    def wiring(self, job_name: str) -> Wiring:
        job = self.jobs.get(job_name)
        if job not in self._wirings:
            if len(self._wirings) >= _REMEMBERED_WIRINGS:
                del self._wirings[next(iter(self._wirings))]
            self._wirings[job] = Wiring(job, self.layout)
        return self._wirings[job]

    def seats(self, site: Site) -> dict[str, dict[int, Seat]]:
        """By pod, then by the device's position."""
        return {
            key: self.jobs[job_name(holding.pod)].seats(holding)
            for key, holding in site.holdings.items()
        }

    def node(self, name: str) -> pb.SceneNode:
        """Brief. It is shared: copy it before changing it."""
        if name not in self._nodes:
            self._nodes[name] = self._draw_node(self.sites[name], self.layout.nodes[name])
        return self._nodes[name]

    def _draw_node(self, site: Site, frame: Frame) -> pb.SceneNode:
        view, first = site.view, device_frame(frame, 0)
        origin = pb.ScenePoint(x=first.x, y=first.y)
        node = pb.SceneNode(
            name=view.name,
            rack=site.location.rack,
            frame=frame_message(frame),
            grid=pb.SceneGrid(
                origin=origin, columns=DEVICE_COLUMNS, size=DEVICE_SIZE, pitch=DEVICE_PITCH
            ),
            pods=site.holdings,
            problems=site.problems,
        )
        if view.devices:
            node.kind, node.model = view.devices[0].kind, model_name(view.devices[0])
        seats = self.seats(site)
        keys = {key: self.jobs[job_name(pod)].key for key, (pod, _) in site.holdings.items()}
        for position, device in enumerate(view.devices):
            drawn = node.devices.add(
                index=site.indexes[position],
                memory_gib=device.usable_bytes / GIB,
                health=site.health(device),
            )
            # By pod: its containers may each have a slice, but its predicted peak counts once.
            used_bytes: dict[str, int] = {}
            for share in device.slices:
                used_bytes[share.pod] = used_bytes.get(share.pod, 0) + granted_bytes(device, share)
            for pod in used_bytes:
                if pod in keys and keys[pod] not in drawn.jobs:
                    drawn.jobs.append(keys[pod])
                if seat := seats.get(pod, {}).get(position):
                    used_bytes[pod] = seat.stage.device_bytes
                    # On a shared device, the rank shown is that of the first job.
                    if seat.rank is not None and drawn.jobs[0] == keys[pod]:
                        drawn.rank, drawn.stage = seat.rank, seat.stage.index
            drawn.used_gib = sum(used_bytes.values()) / GIB
        return node


def frame_message(frame: Frame) -> pb.SceneFrame:
    return pb.SceneFrame(x=frame.x, y=frame.y, width=frame.width, height=frame.height)


def _footprints(sites: list[Site]) -> dict[str, object]:
    return {site.view.name: site.footprint for site in sites}
