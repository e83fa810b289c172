"""A stream of short pods that asks for more than the cluster has, and the referee of it."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from extender.kube.client import ApiError, CallFailed
from extender.kube.watch import Watch
from extender.objects.node import Node
from extender.objects.pod import Pod
from extender.sandbox.audit import over_capacity
from extender.sandbox.manifests import pod_path
from extender.sandbox.nodes import Manifest, hami_nvidia_node, openfuyao_node, stock_nvidia_node
from extender.sandbox.pods import pod
from extender.sandbox.sandbox import Sandbox

PODS = "/api/v1/namespaces/default/pods"
# Enough to keep every device wanted, so that a stale cache would overbook one.
WAITING_PODS = 8
LIFETIME_SECONDS = (1.0, 4.0)
PROBE_SECONDS = 0.1

_CHIP = {"huawei.com/vnpu-number": 1}
_SHAPES = (
    ("hami", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 30_000}),
    ("hami", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 50_000}),
    ("hami", {"nvidia.com/gpu": 2, "nvidia.com/gpumem": 20_000, "nvidia.com/gpucores": 40}),
    ("npu", {**_CHIP, "huawei.com/vnpu-cores": 30, "huawei.com/vnpu-memory.1Gi": 24}),
    ("npu", {**_CHIP, "huawei.com/vnpu-cores": 60, "huawei.com/vnpu-memory.1Gi": 16}),
    ("stock", {"nvidia.com/gpu": 1}),
)


def nodes() -> list[Manifest]:
    return [
        *(hami_nvidia_node(f"hami-{n}", devices=2, labels={"pool": "hami"}) for n in range(3)),
        *(openfuyao_node(f"npu-{n}", devices=2, labels={"pool": "npu"}) for n in range(2)),
        stock_nvidia_node("stock", devices=4, labels={"pool": "stock"}),
        # Always has room, so a probe waits only while scheduling is down.
        stock_nvidia_node("probes", devices=64, labels={"pool": "probes"}),
    ]


class Referee:
    """Audits a node after each change to its pods, in the order that etcd stored them."""

    def __init__(self, nodes: list[Manifest], is_listing: Callable[[], bool]) -> None:
        self.pods: dict[str, Pod] = {}
        self.bound_at: dict[str, float] = {}
        self.overbooked: set[str] = set()
        self._nodes = {node.metadata.name: node for node in msgspec.convert(nodes, list[Node])}
        self._is_listing = is_listing

    def put(self, pod: Pod) -> None:
        self.pods[pod.metadata.name] = pod
        if pod.spec.node_name:
            self.bound_at.setdefault(pod.metadata.name, time.monotonic())
            # Halfway through a list, pods that have gone are still counted.
            if not self._is_listing():
                self._audit([self._nodes[pod.spec.node_name]])

    def delete(self, pod: Pod) -> None:
        self.pods.pop(pod.metadata.name, None)

    def relisted(self, uids: set[str]) -> None:
        self.pods = {name: pod for name, pod in self.pods.items() if pod.metadata.uid in uids}
        self._audit(list(self._nodes.values()))

    def _audit(self, nodes: list[Node]) -> None:
        self.overbooked.update(over_capacity(nodes, self.pods.values()))


class Stream:
    def __init__(self, sandbox: Sandbox, seed: int) -> None:
        self.flowing = True
        self.created: set[str] = set()
        self.referee = Referee(nodes(), lambda: self._watch.error is not None)
        self._watch = Watch(sandbox.api, PODS, Pod, self.referee)
        self._sandbox = sandbox
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._ends_at: dict[str, float] = {}

    @property
    def unbound(self) -> set[str]:
        return self.created - self.referee.bound_at.keys()

    async def run(self) -> None:
        await asyncio.gather(self._watch.run(), self._create(), self._finish())

    async def scheduling_resumes(self) -> float:
        """The time at which a pod created from now on is first seen bound."""
        probes: list[str] = []
        bound_at = self.referee.bound_at
        while not (times := [bound_at[name] for name in probes if name in bound_at]):
            # A few, spread over the scheduler's backoff, are as good as an endless stream.
            if len(probes) < 20:
                probes.append(await self._submit("probes", {"nvidia.com/gpu": 1}))
            await asyncio.sleep(PROBE_SECONDS)
        return min(times)

    async def _create(self) -> None:
        while self.flowing:
            if sum(not name.startswith("probes") for name in self.unbound) < WAITING_PODS:
                await self._submit(*self._random.choice(_SHAPES))
            await asyncio.sleep(0.05)

    async def _submit(self, pool: str, limits: dict[str, int]) -> str:
        name = f"{pool}-{next(self._numbers)}"
        manifest = pod(name, limits, nodeSelector={"pool": pool})
        await _persist(lambda: self._sandbox.post(PODS, manifest), done_status=409)
        self.created.add(name)
        return name

    async def _finish(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            now = time.monotonic()
            for name, running in list(self.referee.pods.items()):
                if running.status.phase == "Pending":
                    continue
                lifetime = 0 if "probes" in name else self._random.uniform(*LIFETIME_SECONDS)
                if now >= self._ends_at.setdefault(name, now + lifetime):
                    with suppress(CallFailed):
                        await self._sandbox.delete(pod_path(name))


async def _persist(call: Callable[[], Awaitable[object]], done_status: int) -> None:
    """Repeat a call until the API server is back. `done_status` means an earlier try was stored."""
    while True:
        try:
            await call()
            return
        except CallFailed as error:
            if isinstance(error, ApiError) and error.status == done_status:
                return
        await asyncio.sleep(0.2)
