"""The verbs over HTTP, against a Go extender that does nothing, and against HAMi."""

import asyncio
import gc
import random
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.rig import fleets
from benchmarks.rig.client import TimedClient
from benchmarks.rig.figures import at_least, at_most
from benchmarks.rig.peers import hami_option, start_do_nothing, start_hami
from benchmarks.rig.relister import Relister
from extender.sandbox.audit import LOCKS
from extender.sandbox.manifests import node_path, pod_path
from extender.sandbox.nodes import Manifest
from extender.sandbox.sandbox import Sandbox, open_sandbox

WARM_UP_ROUNDS = 10
HAMI_ROUNDS = 15
BIND_ROUNDS = 25
# Lets the API server finish with the change, so that it does not share the cores with a call.
SETTLE_SECONDS = 0.01

MakePod = Callable[[str, random.Random], Manifest]


@dataclass
class Times:
    filter_ms: list[float] = field(default_factory=list)
    both_ms: list[float] = field(default_factory=list)
    passed: list[int] = field(default_factory=list)
    between_ms: list[float] = field(default_factory=list)
    """The client's own time between the two calls, in which a server may work unseen."""

    @property
    def median_ms(self) -> float:
        return float(np.median(self.both_ms))

    @property
    def p99_ms(self) -> float:
        return float(np.percentile(self.both_ms, 99))

    @property
    def filter_p99_ms(self) -> float:
        return float(np.percentile(self.filter_ms, 99))


class Bench:
    """A cluster that grows, and changes before every round of calls."""

    def __init__(self, sandbox: Sandbox, racks: Sequence[fleets.Kind], seed: int) -> None:
        self.sandbox = sandbox
        self.names: list[str] = []
        self._racks = racks
        self._chance = random.Random(seed)
        self._running: list[Manifest] = []
        self._ended: deque[Manifest] = deque()
        self._rounds = 0

    async def grow(self, size: int) -> None:
        numbers = range(len(self.names), size)
        self.sandbox.extender.process.kill()
        objects = fleets.fleet(self._racks, numbers)
        await self.sandbox.create(*objects)
        self.names += map(fleets.node_name, numbers)
        self._running += (manifest for manifest in objects if manifest["kind"] == "Pod")
        # No collection of the client's own may fall inside a timed call.
        gc.freeze()
        await self.sandbox.extender.start()

    async def time(
        self,
        others: Mapping[str, str],
        make_pod: MakePod,
        rounds: int,
        warm_up: int = WARM_UP_ROUNDS,
    ) -> dict[str, Times]:
        """Each round offers one new pod to us and to the others, in a random order."""
        addresses = {"ours": self.sandbox.extender.addresses["scheduler"], **others}
        times = {side: Times() for side in addresses}
        with ExitStack() as stack:
            clients = {
                side: stack.enter_context(closing(TimedClient(address)))
                for side, address in addresses.items()
            }
            for number in range(-warm_up, rounds):
                self._rounds += 1
                name = f"offered-{self._rounds}"
                [pod] = await self.sandbox.create(make_pod(name, self._chance))
                await self._change()
                self._chance.shuffle(self.names)
                await asyncio.sleep(SETTLE_SECONDS)
                for side in self._chance.sample(list(clients), len(clients)):
                    self._offer(clients[side], pod, times[side] if number >= 0 else Times())
                await self.sandbox.delete(pod_path(name))
        return times

    async def wait_for(self, address: str) -> None:
        """HAMi is ready at once, but its first filter waits minutes for it to read every node."""
        [pod] = await self.sandbox.create(fleets.nvidia_pod("first", self._chance))
        with closing(TimedClient(address)) as client:
            await asyncio.to_thread(client.post, "/filter", {"Pod": pod, "NodeNames": self.names})
        await self.sandbox.delete(pod_path("first"))

    async def bind_and_preempt_ms(self) -> tuple[float, float]:
        """Medians. Preempt is offered a victim on every node that has a pod."""
        victims = {
            each["spec"]["nodeName"]: {"Pods": [{"UID": each["metadata"]["uid"]}]}
            for each in await self.sandbox.pods()
        }
        times = []
        with closing(TimedClient(self.sandbox.extender.addresses["scheduler"])) as client:
            while len(times) < BIND_ROUNDS:
                self._rounds += 1
                name = f"offered-{self._rounds}"
                [pod] = await self.sandbox.create(fleets.nvidia_pod(name, self._chance))
                await asyncio.sleep(SETTLE_SECONDS)
                preempt, _ = client.post("/preempt", {"Pod": pod, "NodeNameToMetaVictims": victims})
                _, reply = client.post("/filter", {"Pod": pod, "NodeNames": self.names})
                if reply["NodeNames"]:
                    node = self._chance.choice(reply["NodeNames"])
                    names = {"PodName": name, "PodNamespace": "default", "Node": node}
                    bind, reply = client.post("/bind", {**names, "PodUID": pod["metadata"]["uid"]})
                    if reply["Error"]:
                        raise click.ClickException(f"bind failed: {reply['Error']}")
                    times.append((bind, preempt))
                    await self.sandbox.annotate(node_path(node), dict.fromkeys(LOCKS))
                await self.sandbox.delete(pod_path(name))
        bind, preempt = 1000 * np.median(times, axis=0)
        return bind, preempt

    def _offer(self, client: TimedClient, pod: Manifest, times: Times) -> None:
        arguments = {"Pod": pod, "Nodes": None, "NodeNames": self.names}
        filtering, reply = client.post("/filter", arguments)
        if reply.get("Error"):
            raise click.ClickException(f"filter failed: {reply['Error']}")
        passed, scoring = reply.get("NodeNames") or [], 0.0
        # As kube-scheduler does. HAMi passes one node, and so is never asked for scores.
        if len(passed) > 1:
            filtered_at = client.received_at
            scoring, scores = client.post("/prioritize", {**arguments, "NodeNames": passed})
            times.between_ms.append(1000 * (client.received_at - scoring - filtered_at))
            if not scores:
                raise click.ClickException("prioritize scored no node")
        times.filter_ms.append(1000 * filtering)
        times.both_ms.append(1000 * (filtering + scoring))
        times.passed.append(len(passed))

    async def _change(self) -> None:
        """One running pod ends, and one that ended a while ago is back."""
        ended = self._running.pop(self._chance.randrange(len(self._running)))
        await self.sandbox.delete(pod_path(ended["metadata"]["name"]))
        self._ended.append(ended)
        if len(self._ended) > 5:
            self._running.append(self._ended.popleft())
            await self.sandbox.create(self._running[-1])


def _report(case: str, times: dict[str, Times], judged: bool) -> None:
    ours, floor = times["ours"], times["nothing"]
    median, p99 = ours.median_ms / floor.median_ms, ours.p99_ms / floor.p99_ms
    click.echo(
        f"{case}\n"
        f"  ours        median {ours.median_ms:6.2f} ms, p99 {ours.p99_ms:6.2f} ms; filter alone "
        f"{np.median(ours.filter_ms):.2f} ms, passing {np.mean(ours.passed):.0f} nodes; "
        f"untimed between the calls {np.median(ours.between_ms or 0):.2f} ms\n"
        f"  do-nothing  median {floor.median_ms:6.2f} ms, p99 {floor.p99_ms:6.2f} ms\n"
        f"  ratio       median {at_most(median, 1.5) if judged else f'{median:.2f}'}, "
        f"p99 {at_most(p99, 3) if judged else f'{p99:.2f}'}"
    )


async def _against_hami(bench: Bench, program: Path) -> None:
    # In rounds of its own: its periodic work would otherwise fall into the others' tails.
    hami = await start_hami(bench.sandbox.control_plane, program)
    await bench.wait_for(hami.address)
    times = await bench.time({"hami": hami.address}, fleets.nvidia_pod, HAMI_ROUNDS, warm_up=2)
    hami.process.kill()
    if not any(times["hami"].passed):
        raise click.ClickException(f"HAMi passed no node:\n{hami.process.log_tail()}")
    ours, theirs = times["ours"].median_ms, times["hami"].median_ms
    ratio = at_least(theirs / ours, 20) if len(bench.names) >= 5000 else f"{theirs / ours:.0f}"
    click.echo(f"  HAMi        filter {theirs:.0f} ms against our {ours:.2f} ms, ratio {ratio}")


async def _under_load(bench: Bench, floor: Mapping[str, str], rounds: int) -> None:
    extender = bench.sandbox.extender
    relister = Relister(bench.sandbox.control_plane)
    await relister.process.start()
    await extender.start(kubeconfig=relister.kubeconfig)
    await extender.metrics()
    quiet = (await bench.time(floor, fleets.nvidia_pod, rounds))["ours"].filter_p99_ms
    click.echo(
        f"Filter alone, with other work going on without a pause\n  quiet: p99 {quiet:.2f} ms"
    )
    load_scene = partial(extender.call, "GetScene", {"brief": True})
    loads: dict[str, list[Callable[[], Awaitable[object]]]] = {
        "relists": [relister.relist],
        "scrapes": [extender.metrics],
        "relists, scrapes and scene loads": [relister.relist, extender.metrics, load_scene],
    }
    for case, works in loads.items():
        timing = asyncio.ensure_future(bench.time(floor, fleets.nvidia_pod, rounds))
        times, *counts = await asyncio.gather(timing, *(_repeat(work, timing) for work in works))
        ours = times["ours"]
        click.echo(
            f"  {case} ({', '.join(map(str, counts))}): median {np.median(ours.filter_ms):.2f} ms, "
            f"p99 {ours.filter_p99_ms:.2f} ms (do-nothing {times['nothing'].filter_p99_ms:.2f}), "
            f"over quiet {at_most(ours.filter_p99_ms / quiet, 5)}"
        )


async def _repeat(work: Callable[[], Awaitable[object]], until: asyncio.Future) -> int:
    count = 0
    while not until.done():
        await work()
        count += 1
    return count


async def _run(
    cases: Sequence[str], sizes: Sequence[int], rounds: int, seed: int, hami: Path | None
) -> None:
    largest = max(sizes)
    judged = largest >= 5000
    if set(cases) - {"mixed"}:
        async with open_sandbox(kubelets=False) as sandbox:
            floor = {"nothing": (await start_do_nothing(sandbox.control_plane)).address}
            bench = Bench(sandbox, fleets.HAMI_RACKS, seed)
            for size in sorted(sizes) if "plain" in cases else [largest]:
                await bench.grow(size)
                if "plain" in cases:
                    times = await bench.time(floor, fleets.nvidia_pod, rounds)
                    _report(f"{size:,} nodes, half full", times, size >= 5000)
                    bind, preempt = await bench.bind_and_preempt_ms()
                    click.echo(f"  our bind {bind:.1f} ms, preempt {preempt:.1f} ms")
                    if hami:
                        await _against_hami(bench, hami)
            if "refused" in cases:
                times = await bench.time(floor, fleets.oversized_pod, rounds)
                _report(f"{largest:,} nodes, nearly all refused", times, judged)
            if "load" in cases:
                await _under_load(bench, floor, rounds)
    if "mixed" in cases:
        async with open_sandbox(kubelets=False) as sandbox:
            floor = {"nothing": (await start_do_nothing(sandbox.control_plane)).address}
            bench = Bench(sandbox, fleets.ALL_DIALECTS, seed)
            await bench.grow(largest)
            times = await bench.time(floor, fleets.any_vendors_pod, rounds)
            _report(f"{largest:,} nodes of every dialect", times, judged)


CASES = ("plain", "refused", "load", "mixed")
SIZES = (10, 100, 500, 1000, 5000)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--case", "cases", multiple=True, type=click.Choice(CASES), default=CASES)
@click.option("--nodes", "sizes", multiple=True, type=click.IntRange(10), default=SIZES)
@click.option("--rounds", type=click.IntRange(1), default=300)
@click.option("--seed", default=0)
@hami_option
def main(
    cases: Sequence[str], sizes: Sequence[int], rounds: int, seed: int, hami: Path | None
) -> None:
    asyncio.run(_run(cases, sizes, rounds, seed, hami))


if __name__ == "__main__":
    main()
