"""Which replica answers the scheduler.

    standby --lease acquired--> catching up --cache current--> leading
       ^------------ lease lost, or cache gone stale -------------'

The leader carries a pod label that the Service selects, so traffic follows the Lease.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from extender.kube.client import Api, CallFailed
from extender.kube.lease import Lease
from extender.kube.watch import list_all
from extender.objects.meta import Object
from extender.server.freshness import Freshness

log = logging.getLogger(__name__)

LEADER_LABEL = "xpu-extender.io/leader"
TERM_ANNOTATION = "xpu-extender.io/elected"
LABEL_CHECK_SECONDS = 3.0
RETRY_SECONDS = 0.3


class Leadership:
    """`on_change(leading)` is called before the first answer of a term, and after its last."""

    def __init__(
        self,
        api: Api,
        lease: Lease,
        freshness: Freshness,
        pod_name: str | None,
        on_change: Callable[[bool], None],
    ) -> None:
        self._api = api
        self._lease = lease
        self._freshness = freshness
        self._pod_name = pod_name
        self._on_change = on_change
        self._caught_up = False
        self._changed = asyncio.Event()

    @property
    def leading(self) -> bool:
        return self._caught_up and self._lease.held

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._pod_name:
                tasks.create_task(self._keep_labels_true())
            while True:
                await self._lease.acquire(willing=lambda: self._freshness.problem() is None)
                await self._serve_term()

    async def resign(self, writes_settled: bool) -> None:
        """Hand over, once `run` has been cancelled. With a write in doubt, the Lease runs out."""
        if writes_settled:
            await self._lease.release()
        else:
            self._lease.abandon()
        if self._pod_name:
            with suppress(CallFailed):
                await self._label(self._pod_name, None)

    async def _serve_term(self) -> None:
        work = (self._lease.keep(), self._until_stale(), self._lead())
        duties = [asyncio.create_task(each) for each in work]
        try:
            ended, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
            for duty in ended:
                duty.result()
            log.warning("standing by: %s", self._freshness.problem() or "the lease was lost")
        finally:
            for duty in duties:
                duty.cancel()
            self._lease.abandon()
            self._set_caught_up(False)

    async def _until_stale(self) -> None:
        """Ends the term, even one still catching up: another replica may see the cluster better."""
        while self._freshness.problem() is None:
            await asyncio.sleep(RETRY_SECONDS)

    async def _lead(self) -> None:
        """Runs until it is cancelled."""
        while not self._caught_up:
            try:
                await self._freshness.catch_up(self._touch_own_pod)
            except CallFailed as error:
                log.warning("cannot catch up with the API server: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._set_caught_up(True)
        log.info("leading")
        await asyncio.Event().wait()

    async def _touch_own_pod(self) -> None:
        """Seeing this come back through the watch saves listing every pod again."""
        if self._pod_name:
            with suppress(CallFailed):
                elected = {TERM_ANNOTATION: datetime.now(UTC).isoformat()}
                await self._patch(self._pod_name, annotations=elected)

    def _set_caught_up(self, caught_up: bool) -> None:
        if caught_up != self._caught_up:
            self._caught_up = caught_up
            self._on_change(caught_up)
            self._changed.set()

    async def _keep_labels_true(self) -> None:
        # Checked again and again: a deposed leader's last patch can land after its successor's.
        while True:
            self._changed.clear()
            wait_seconds = LABEL_CHECK_SECONDS
            try:
                await self._correct_labels()
            except CallFailed as error:
                log.warning("cannot set the leader's label: %s", error)
                wait_seconds /= 3
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds):
                    await self._changed.wait()

    async def _correct_labels(self) -> None:
        assert self._pod_name
        selector = {"labelSelector": f"{LEADER_LABEL}={self._lease.name}"}
        pods = await list_all(self._api, self._pods_path, Object, selector)
        labelled = {pod.metadata.name for pod in pods}
        if self.leading != (self._pod_name in labelled):
            await self._label(self._pod_name, self._lease.name if self.leading else None)
        # A leader that crashed or froze cannot take its own label off.
        for name in labelled - {self._pod_name}:
            if self.leading:
                await self._label(name, None)

    async def _label(self, pod_name: str, value: str | None) -> None:
        await self._patch(pod_name, labels={LEADER_LABEL: value})

    async def _patch(self, pod_name: str, **metadata: Mapping[str, str | None]) -> None:
        patch = msgspec.json.encode({"metadata": metadata})
        await self._api.patch(f"{self._pods_path}/{pod_name}", patch, timeout_seconds=2)

    @property
    def _pods_path(self) -> str:
        return f"/api/v1/namespaces/{self._lease.namespace}/pods"
