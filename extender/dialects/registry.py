"""Every dialect behind one door: nodes to inventories, pods to demands and holdings."""

import re
from collections.abc import Iterable, Sequence

from extender.dialects import stock
from extender.dialects.contract import Demand, Dialect, Holding
from extender.dialects.cordons import cordoned, with_cordons
from extender.dialects.dra import Dra
from extender.dialects.hami_ascend import HamiAscend
from extender.dialects.hami_nvidia import HamiNvidia
from extender.dialects.hypernodes import HyperNodes
from extender.dialects.mindcluster import MindCluster
from extender.dialects.openfuyao import FirstGeneration, Vnpu
from extender.dialects.plugin import Plugin, supply
from extender.dialects.records import MAX_DEVICES, Damaged
from extender.dialects.requests import MAX_COUNT, Names, device_count, read_want
from extender.dialects.settings import DialectSettings
from extender.dialects.volcano_vgpu import VolcanoVgpu
from extender.errors import BadInput
from extender.hardware.device import Inventory
from extender.objects.node import Node
from extender.objects.pod import Lifetime, Pod, Resources, peak

_ORDINARY = frozenset(("cpu", "memory", "ephemeral-storage"))
# Their plugins fail a pod that is bound without an assignment, and we cannot write theirs.
_UNSUPPORTED = re.compile(
    r"huawei\.com/npu-core|amd\.com/gpu(mem|cores)|hygon\.com/dcu(num|mem|cores)"
    r"|cambricon\.com/(vmlu|mlu\.smlu\..+)|mthreads\.com/(vgpu|sgpu-.+)|iluvatar\.ai/.+-vgpu"
    r"|kunlunxin\.com/vxpu.*|metax-tech\.com/(sgpu|vmemory|vcore)|enflame\.com/(drs-gcu|gcu-.+)"
)


class Dialects:
    """Holds what the watched objects say, so each cache has its own."""

    def __init__(self, settings: DialectSettings) -> None:
        self._settings = settings
        self._dra = Dra(settings.dra)
        # Where two serve one resource, the earlier has the say.
        plugins: list[Plugin] = [
            HamiNvidia(settings.hami),
            HamiAscend(settings.hami),
            Vnpu(settings.openfuyao),
            FirstGeneration("openfuyao-vnpu-legacy", "NPU"),
            FirstGeneration("openfuyao-vgpu", "GPU"),
            VolcanoVgpu(settings.volcano),
            MindCluster(settings.mindcluster),
            self._dra,
            stock.StockNvidia(),
            stock.StockAmd(),
        ]
        self._plugins = {plugin.name: plugin for plugin in plugins}
        self._names: dict[str, Names] = {}  # by count resource and by slice resource
        self._serving: dict[str, list[Plugin]] = {}
        for plugin in plugins:
            for names in plugin.names:
                self._serving.setdefault(names.count, []).append(plugin)
                for resource in (names.count, *names.slices):
                    self._names.setdefault(resource, names)

        self.lock_keys = _distinct(plugin.lock_key for plugin in plugins if plugin.lock_key)
        self.count_resources = tuple(self._serving)
        """MIG profiles and AMD partitions count devices too, but no list can hold them all."""
        self.slice_resources = tuple(name for name in self._names if name not in self._serving)
        self.assignment_keys = _distinct(key for each in plugins for key in each.assignment_keys)
        self.hypernodes = HyperNodes()
        self.watches = (*(feed for each in plugins for feed in each.feeds), self.hypernodes.feed)

    def __getitem__(self, name: str) -> Dialect:
        return self._plugins[name]

    def serving(self, resource: str) -> Dialect | None:
        """The dialect that reads a count resource's slices, for when no node is at hand."""
        return next(iter(self._serving.get(resource, ())), None)

    def inventories(self, node: Node) -> tuple[Inventory, ...]:
        """At most one for each resource. Damage gives one with a `problem`."""
        by_resource: dict[str, Inventory] = {}
        for plugin in self._plugins.values():
            for inventory in plugin.inventories(node):
                by_resource.setdefault(inventory.resource, inventory)
        found = list(by_resource.values())
        if len(found) > 1:
            # Labels and a capacity of 0 stay behind when another plugin takes the devices over.
            live = [each for each in found if not each.counted or supply(node, each.resource)[0]]
            found = live or found
        if found and (closed := cordoned(node.metadata.annotations)):
            return tuple(with_cordons(inventory, closed) for inventory in found)
        return tuple(found)

    def demands(self, pod: Pod) -> tuple[Demand, ...]:
        """One for each count resource, whichever dialect may come to serve it. Raises BadInput."""
        extended = _extended_resources(pod)
        if not extended and not pod.spec.resource_claims:
            return ()
        if pod.spec.scheduler_name not in self._settings.volcano.scheduler_names:
            for resource in extended:
                if resource not in self._names and _UNSUPPORTED.fullmatch(resource):
                    raise BadInput(
                        f"{resource} is not supported: its plugin needs its own scheduler"
                    )
        found = [demand for names in self._asked(extended) if (demand := self._demand(pod, names))]
        if pod.spec.resource_claims:
            trains = not found and "xpu-extender.io/training" in pod.metadata.annotations
            if claimed := self._dra.demand(pod, trains):
                found.append(claimed)
        return tuple(found)

    def holdings(self, pod: Pod) -> tuple[Holding, ...]:
        """What a bound pod has, whoever scheduled it.

        Where a grant names a template its sizes may be 0: the plugins do not record them.
        """
        extended = _extended_resources(pod)
        if not extended:
            return ()
        held = (self._holding(pod, names) for names in self._asked(extended))
        return tuple(holding for holding in held if holding)

    def _asked(self, resources: Sequence[str]) -> list[Names]:
        asked: dict[str, Names] = {}
        for resource in resources:
            if names := self._names.get(resource):
                asked[names.count] = names
            elif stock.PARTITION.fullmatch(resource):
                asked[resource] = Names(resource)
        return [asked[resource] for resource in sorted(asked)]

    def _demand(self, pod: Pod, names: Names) -> Demand | None:
        wants = tuple(
            want
            for position, (lifetime, container) in enumerate(pod.spec.in_start_order())
            if (want := read_want(names, position, lifetime, container))
        )
        if not wants:
            return None
        demand = Demand(names.count, wants)
        for plugin in self._serving.get(names.count, ()):
            demand = plugin.wishes(pod, demand)
        return demand

    def _holding(self, pod: Pod, names: Names) -> Holding | None:
        counts = [
            (lifetime, count)
            for lifetime, container in pod.spec.in_start_order()
            if (count := _held_count(names, container.resources))
        ]
        if not counts:
            return None
        resource, most = names.count, peak(counts)
        for plugin in self._serving.get(resource, ()):
            try:
                slots = plugin.grants(pod, resource)
                if any(len(slot) > MAX_DEVICES for slot in slots):
                    raise Damaged(f"it gives a container more than {MAX_DEVICES} devices")
            except Damaged as damage:
                return Holding(resource, most, problem=f"cannot parse its assignment: {damage}")
            if slots:
                # Empty slots differ by version, so containers are matched in order. If the numbers
                # disagree, init containers have no slot: every grant counts for the pod's life.
                matched = len(slots) == len(counts)
                grants = tuple(
                    (counts[position][0] if matched else Lifetime.APP, grant)
                    for position, slot in enumerate(slots)
                    for grant in slot
                )
                return Holding(resource, most, grants)
        return Holding(resource, most)


def _extended_resources(pod: Pod) -> list[str]:
    found: list[str] = []
    for container in pod.spec.init_containers + pod.spec.containers:
        limits, requests = container.resources.limits, container.resources.requests
        if not (_ORDINARY.issuperset(limits) and _ORDINARY.issuperset(requests)):
            found += [name for name in limits | requests if name not in _ORDINARY]
    return found


def _held_count(names: Names, resources: Resources) -> int:
    try:
        return device_count(names, resources)
    except BadInput:
        return MAX_COUNT  # The API server admits no unreadable count, only an enormous one.


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
