"""A seeded stream of jobs that come and go on a fragmented cluster, under one way of placing."""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.placement.baselines import Baseline
from benchmarks.placement.jobs import LAYOUTS, Layout, limits_for
from benchmarks.rig.fleets import STOCK_H100, fleet, node_name
from extender.cluster.load import load_cache
from extender.cluster.tables import Array
from extender.hardware.catalogue import accelerator
from extender.objects.pod import Pod
from extender.sandbox.pods import pod
from extender.scheduling.jobs.graph import Costs, graph_of
from extender.scheduling.jobs.planner import Plan
from extender.scheduling.jobs.sites import BLOCK
from extender.scheduling.scheduler import Scheduler
from extender.settings import Settings
from extender.training.spec import spec_from_mapping

NODES, DEVICES_PER_NODE = 1024, 8
# This share of the nodes, picked at random, has a small pod that never leaves.
BROKEN_SHARE = 0.25
# What the jobs would use of the other nodes' devices, if none had to wait.
LOAD = 0.85


class Arrival(NamedTuple):
    at: float
    lasts: float
    layout: Layout
    name: str


class Placed(NamedTuple):
    arrival: Arrival
    nodes: Array
    free_before: Array


@dataclass(frozen=True)
class Outcome:
    placed: list[Placed]
    devices_in_use: float
    """By the jobs, as a mean over the time in which they arrive."""


def arrivals(seed: int, count: int) -> list[Arrival]:
    """Every layout is as likely as any other, at its own size or with twice the replicas."""
    chance, now, stream = random.Random(seed), 0.0, []
    mean_devices = 1.5 * sum(each.devices for each in LAYOUTS) / len(LAYOUTS)
    rate = LOAD * (1 - BROKEN_SHARE) * NODES * DEVICES_PER_NODE / mean_devices
    for number in range(count):
        layout = chance.choice(LAYOUTS)
        layout = layout._replace(devices=layout.devices * chance.choice([1, 2]))
        now += chance.expovariate(rate)
        stream.append(Arrival(now, chance.expovariate(1), layout, f"job-{number}"))
    return stream


class Cluster:
    """The real cache and scheduler, with nodes numbered in the order of their names."""

    def __init__(self, seed: int) -> None:
        chance, settings = random.Random(-seed - 1), Settings()
        self.names = [node_name(number) for number in range(NODES)]
        self.free = np.full(NODES, DEVICES_PER_NODE)
        objects = fleet([STOCK_H100], range(NODES), half_full=False)
        for node in chance.sample(range(NODES), int(BROKEN_SHARE * NODES)):
            devices = chance.choice([1, 2, 4])
            self.free[node] -= devices
            objects.append(pod(f"small-{node}", limits_for(devices), node=self.names[node]))
        self._cache = load_cache(objects, settings.dialects)
        self._scheduler = Scheduler(self._cache, settings)
        self._rows = self._cache.hosts.rows(self.names)
        self._pods: dict[str, list[Pod]] = {}

    def plan_and_bind(self, arrival: Arrival, free: Array) -> Array:
        pods = self._pods[arrival.name] = arrival.layout.pods(arrival.name)
        plan = self._scheduler.holds.preview(self._scheduler.request(pods[0]))
        assert isinstance(plan, Plan), plan
        for each, node in zip(pods, self._cache.hosts.name[plan.placement], strict=True):
            spec = msgspec.structs.replace(each.spec, node_name=node)
            self._cache.put_pod(msgspec.structs.replace(each, spec=spec))
        return np.searchsorted(self._rows, plan.placement)

    def remove(self, arrival: Arrival) -> None:
        for each in self._pods.pop(arrival.name, ()):
            self._cache.delete_pod(each.metadata.uid)

    def predict(self, layout: Layout, nodes: Array) -> tuple[float, float]:
        """The bytes that cross racks in one step, and the step's seconds."""
        graph = graph_of(spec_from_mapping(layout.spec()), len(nodes))
        costs = Costs(graph, accelerator("h100-80gb"))
        sites = self._cache.hosts.site[:, self._rows.take(nodes)]
        step = costs.step(sites)
        assert step is not None
        return float(costs.bytes_sent(sites)[BLOCK:].sum()), step.seconds


def placing_by(baseline: Baseline, seed: int) -> Callable[[Arrival, Array], Array]:
    chance = random.Random(seed)

    def place(arrival: Arrival, free: Array) -> Array:
        devices = arrival.layout.devices_per_pod
        return baseline(free, arrival.layout.devices // devices, devices, chance)

    return place


def run(
    cluster: Cluster, stream: list[Arrival], place: Callable[[Arrival, Array], Array]
) -> Outcome:
    """Waiting jobs are tried in order of arrival at each event, and any that fits starts."""
    free, horizon, device_time = cluster.free.copy(), stream[-1].at, 0.0
    # A time, a tie-break, a job, and its nodes if it is leaving.
    events: list[tuple[float, str, Arrival, Array | None]]
    events = [(each.at, each.name, each, None) for each in stream]
    waiting, placed = [], []
    while events:
        now, _, subject, leaving = heapq.heappop(events)
        if leaving is None:
            waiting.append(subject)
        else:
            np.add.at(free, leaving, subject.layout.devices_per_pod)
            cluster.remove(subject)
        for job in list(waiting):
            devices = job.layout.devices_per_pod
            if (free // devices).sum() * devices >= job.layout.devices:
                nodes = place(job, free)
                placed.append(Placed(job, nodes, free.copy()))
                np.subtract.at(free, nodes, devices)
                assert free.min() >= 0
                waiting.remove(job)
                heapq.heappush(events, (now + job.lasts, job.name, job, nodes))
                device_time += job.layout.devices * min(job.lasts, max(horizon - now, 0))
    return Outcome(placed, device_time / horizon)
