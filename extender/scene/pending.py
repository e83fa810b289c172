"""The jobs that wait: why, and what would fit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from extender.cluster.views import WaitingView
from extender.errors import BadInput
from extender.hardware.catalogue import Accelerator
from extender.scene.job import training_of_pods
from extender.scene.site import Site, accelerator_of, job_name, model_name
from extender.training.memory import analyse
from extender.training.search import best_suggestion
from extender.training.spec import Spec
from extender.training.verdict import Verdict, judge
from extender.v1 import scene_pb2 as pb
from extender.workloads.training import PodTraining

# A search takes a while, and the process that runs it also keeps the open pages live.
_SEARCHED_JOBS = 20
_SMALLER_SIZES = 256

_best_suggestion = lru_cache(4 * _SEARCHED_JOBS)(best_suggestion)


@dataclass(slots=True)
class _Stock:
    """The cluster's devices of one model."""

    resource: str
    model: str
    accelerator: Accelerator | None
    usable_bytes: int
    idle: Counter[tuple[str, int]] = field(default_factory=Counter)
    """How many nodes, by rack and by the number of idle devices on each."""

    def pods_by_rack(self, devices_per_pod: int) -> Counter[str]:
        pods: Counter[str] = Counter()
        for (rack, devices), nodes in self.idle.items():
            pods[rack] += devices // devices_per_pod * nodes
        return pods


def pending_jobs(waiting: Iterable[WaitingView], sites: Iterable[Site]) -> list[pb.PendingJob]:
    """The longest wait first."""
    by_job: defaultdict[str, list[WaitingView]] = defaultdict(list)
    for each in sorted(waiting, key=lambda each: (each.since, each.pod.key)):
        by_job[job_name(each.pod)].append(each)
    stocks = _stocks(sites) if by_job else []
    return [
        _pending(name, pods, stocks, search=position < _SEARCHED_JOBS)
        for position, (name, pods) in enumerate(by_job.items())
    ]


def _stocks(sites: Iterable[Site]) -> list[_Stock]:
    """The largest devices first."""
    stocks: dict[tuple[str, str, int], _Stock] = {}
    for site in sites:
        idle: Counter[tuple[str, str, int]] = Counter()
        closed = site.view.unschedulable or site.view.problems
        for device in site.view.devices:
            kind = device.resource, device.model, device.usable_bytes
            if kind not in stocks:
                stocks[kind] = _Stock(
                    device.resource, model_name(device), accelerator_of(device), device.usable_bytes
                )
            if device.healthy and not (device.in_use or device.cordoned or closed):
                idle[kind] += 1
        for kind, devices in idle.items():
            stocks[kind].idle[site.location.rack, devices] += 1
    return [stocks[kind] for kind in sorted(stocks, key=lambda kind: (-kind[2], kind))]


def _pending(
    name: str, pods: list[WaitingView], stocks: list[_Stock], search: bool
) -> pb.PendingJob:
    # One pod speaks for the job: not a launcher, and of the first stage, which usually needs most.
    worker = min(pods, key=lambda each: (-each.pod.devices, each.pod.rank))
    per_pod = max(worker.pod.devices, 1)
    job = pb.PendingJob(
        name=name,
        pods=sorted(each.pod.key for each in pods),
        devices_per_pod=worker.pod.devices,
        job_pods=worker.pod.job_pods,
        since_unix_seconds=pods[0].since,
    )
    for text, nodes in sorted(worker.reasons, key=lambda reason: -reason[1]):
        job.reasons.add(text=text, nodes=nodes)

    stocks = [stock for stock in stocks if stock.resource in worker.resources]
    training = training_of_pods([each.pod for each in pods])
    if isinstance(training, str):
        job.would_fit.extend(_room(stock, per_pod) for stock in stocks)
        return job
    job.would_fit.extend(_what_would_fit(training, stocks, search))
    known = next(filter(None, (stock.accelerator for stock in stocks)), None)
    if known:
        job.workbench.spec, job.workbench.device = training.spec.as_yaml(), known.name
    return job


def _what_would_fit(training: PodTraining, stocks: list[_Stock], search: bool) -> Iterator[str]:
    spec, per_pod = training.spec, training.devices
    large_enough = [
        stock
        for stock in stocks
        if not stock.usable_bytes
        or training.judge(stock.accelerator, stock.usable_bytes).verdict is not Verdict.EXCEEDS
    ]
    if stocks and search and not large_enough:
        yield _best_suggestion(spec, stocks[0].accelerator, stocks[0].usable_bytes, per_pod)
    for stock in large_enough:
        yield _room(stock, per_pod)
        room = stock.pods_by_rack(per_pod).total()
        if search and stock.usable_bytes and room < training.pods:
            yield from _smaller(spec, per_pod, room, stock.accelerator, stock.usable_bytes)


def _room(stock: _Stock, per_pod: int) -> str:
    model, pods = stock.model, stock.pods_by_rack(per_pod)
    idle = sum(devices * nodes for (_, devices), nodes in stock.idle.items())
    if not idle:
        return f"no {model} is idle"
    text = f"{idle:,} idle {model}"
    if not pods.total():
        return f"{text}, at most {max(devices for _, devices in stock.idle)} on one node"
    text += f", enough for {pods.total():,} pod{'s' * (pods.total() > 1)} of {per_pod}"
    most = max((count for rack, count in pods.items() if rack), default=0)
    return f"{text}, at most {most:,} in one rack" if 0 < most < pods.total() else text


@lru_cache(4 * _SEARCHED_JOBS)
def _smaller(
    spec: Spec, per_pod: int, most_pods: int, accelerator: Accelerator | None, usable_bytes: int
) -> tuple[str, ...]:
    """The same layout with the most replicas that there is room for, if that fits."""
    replica = spec.parallelism.replica_devices
    for dp in range(most_pods * per_pod // replica, 0, -1)[:_SMALLER_SIZES]:
        pods, spare = divmod(dp * replica, per_pod)
        try:
            smaller = spec.varied(dp=dp)
        except BadInput:
            continue
        if spare:
            continue
        # Fewer replicas shard less, so if this size is too tight, all below it are.
        fits = judge(analyse(smaller), accelerator, usable_bytes).verdict is Verdict.FITS
        return (f"would fit there with dp {dp}, as {pods} pod{'s' * (pods > 1)}",) * fits
    return ()
