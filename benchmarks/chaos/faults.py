"""The faults, one run of them, and what it found."""

import asyncio
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from benchmarks.chaos.release import Release, installed, run_program
from benchmarks.chaos.stream import Stream, nodes
from extender.sandbox.manifests import eventually
from extender.sandbox.sandbox import Sandbox, open_sandbox

# How long anything may take before the run counts it as stuck.
PATIENCE_SECONDS = 90
# After many API server restarts, each of kube-scheduler's retries waits up to a minute.
LONGER_PATIENCE_SECONDS = {"restart_apiserver": 180}


@dataclass
class Findings:
    resume_seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By fault: from its start until a pod created after it was bound."""
    pods: int = 0
    overbooked: list[str] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    unbound: list[str] = field(default_factory=list)
    stuck_locks: dict[str, str] = field(default_factory=dict)
    bad_exits: list[str] = field(default_factory=list)


class Faults:
    """Each returns once the fault is over, as far as that is up to us."""

    def __init__(self, release: Release, findings: Findings) -> None:
        self._release = release
        self._plane = release.sandbox.control_plane
        self._findings = findings
        self._stopping: asyncio.Task[int] | None = None

    async def recover(self, fault: str) -> None:
        """Start again what has ended, as a kubelet would, and wait until all are ready."""
        stopping, self._stopping = self._stopping, None
        if stopping and (status := await stopping):
            self._findings.bad_exits.append(f"status {status} on SIGTERM")
        for replica in self._release.replicas.values():
            if not replica.process.running:
                if fault not in ("crash", "stop"):
                    self._findings.bad_exits.append(f"after {fault}: {replica.process.log_tail()}")
                replica.process.spawn()
            await replica.process.wait_ready()

    async def crash(self) -> None:
        (await self._release.leader()).process.kill()

    async def stop(self) -> None:
        leader = await self._release.leader()
        self._stopping = asyncio.create_task(leader.process.stop())
        await self._release.leader(other_than=leader)

    async def freeze(self) -> None:
        """Until its successor leads. It then wakes in the middle of whatever it was doing."""
        leader = await self._release.leader()
        leader.process.freeze()
        await self._release.leader(other_than=leader)
        leader.process.thaw()

    async def restart_apiserver(self) -> None:
        await self._plane.apiserver.restart()

    async def cut_watch(self) -> None:
        """Binds that are under way lose their connections too."""
        self._release.network.cut()

    async def compact_etcd(self) -> None:
        flags = (f"--endpoints={self._plane.etcd_url}", "--write-out=json")
        revision = json.loads(await run_program("etcdctl", "get", "/", *flags))["header"][
            "revision"
        ]
        await run_program("etcdctl", "compact", str(revision), *flags)
        self._release.network.cut()


KINDS = ("crash", "stop", "freeze", "restart_apiserver", "cut_watch", "compact_etcd")


async def run_chaos(
    count: int,
    seed: int,
    values: dict[str, object],
    say: Callable[[str], None],
    kinds: Sequence[str] = KINDS,
) -> Findings:
    """Install the chart with `values`, and cause `count` faults, equally many of each kind."""
    chance = random.Random(seed)
    schedule = [kinds[number % len(kinds)] for number in range(count)]
    chance.shuffle(schedule)
    findings = Findings()
    async with open_sandbox() as sandbox, installed(sandbox, values) as release:
        # A slow plugin makes binds queue, so that faults find them half done.
        sandbox.kubelets.behaviour.lock_seconds = 0.05
        await sandbox.create(*nodes())
        await release.start()
        faults, stream = Faults(release, findings), Stream(sandbox, seed)
        try:
            async with asyncio.TaskGroup() as group:
                background = [
                    group.create_task(w) for w in (stream.run(), _keep_scheduler(release))
                ]
                await stream.scheduling_resumes()
                for number, kind in enumerate(schedule, 1):
                    await asyncio.sleep(chance.uniform(0.2, 1.0))
                    async with asyncio.timeout(LONGER_PATIENCE_SECONDS.get(kind, PATIENCE_SECONDS)):
                        started = time.monotonic()
                        await getattr(faults, kind)()
                        seconds = await stream.scheduling_resumes() - started
                        await faults.recover(kind)
                    findings.resume_seconds[kind].append(seconds)
                    say(f"{number:3} {kind:18} scheduling resumed after {seconds:5.2f} s")
                await _wind_down(sandbox, stream, findings)
                for task in background:
                    task.cancel()
        except BaseException:
            for process in (release.scheduler, *(r.process for r in release.replicas.values())):
                say(f"{process.log.name} ends:\n{process.log_tail()}")
            raise
    return findings


async def _keep_scheduler(release: Release) -> None:
    """kube-scheduler exits when it cannot renew its own lease, and a kubelet starts it again."""
    while True:
        await asyncio.sleep(0.5)
        if not release.scheduler.running:
            release.scheduler.spawn()


async def _wind_down(sandbox: Sandbox, stream: Stream, findings: Findings) -> None:
    stream.flowing = False

    async def settled() -> bool:
        findings.stuck_locks = await sandbox.locks()
        return not stream.unbound and not findings.stuck_locks

    with suppress(TimeoutError):
        await eventually(settled, timeout_seconds=PATIENCE_SECONDS)
    findings.pods = len(stream.created)
    findings.unbound = sorted(stream.unbound)
    findings.overbooked = sorted(stream.referee.overbooked)
    findings.rejected = sandbox.kubelets.rejected
