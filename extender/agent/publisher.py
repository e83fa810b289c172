"""Writes the report on the agent's own node: on a change, and now and then to show it is alive."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import msgspec

from extender.agent.observer import Observer
from extender.errors import BadInput
from extender.fabric.reports import (
    DEVICES_KEY,
    VERSION,
    AgentReport,
    Observation,
    annotation_patch,
    decode,
)
from extender.kube.client import Api, CallFailed
from extender.objects.node import Node

log = logging.getLogger(__name__)

# A report outlives two missed heartbeats.
HEARTBEATS_VALID = 3


class Publisher:
    def __init__(
        self, api: Api, node: str, heartbeat_seconds: int, wall: Callable[[], float] = time.time
    ) -> None:
        self._api = api
        self._path = f"/api/v1/nodes/{quote(node, safe='')}"
        self._heartbeat_seconds = heartbeat_seconds
        self._wall = wall
        self._stored: AgentReport | None = None

    async def resume(self) -> Observation:
        """Take up the stored report, so that a rollout forgets no fault and makes no node write."""
        node = msgspec.json.decode(await self._api.get(self._path), type=Node)
        self._stored = None
        with suppress(BadInput):
            self._stored = decode(node.metadata.annotations.get(DEVICES_KEY, ""), AgentReport)
        return self._stored.observed if self._stored else Observation()

    async def publish(self, observed: Observation) -> bool:
        """Whether it had to write."""
        now, stored = int(self._wall()), self._stored
        report = AgentReport(VERSION, now, HEARTBEATS_VALID * self._heartbeat_seconds, observed)
        if (
            stored is not None
            and (stored.observed, stored.valid_seconds) == (observed, report.valid_seconds)
            and 0 <= now - stored.at < self._heartbeat_seconds
        ):
            return False
        # A write that fails may have been stored all the same, so nothing is then known.
        self._stored = None
        await self._api.patch(self._path, annotation_patch(DEVICES_KEY, report))
        self._stored = report
        if stored is None or stored.observed != observed:
            log.info(
                "reported %d devices (%d faulty) and %d RDMA ports (%d usable)%s",
                len(observed.devices),
                sum(bool(device.fault) for device in observed.devices),
                len(observed.ports),
                sum(port.usable for port in observed.ports),
                "".join(f"; {problem}" for problem in observed.problems),
            )
        return True

    async def run(self, watch: Callable[[Observation], Observer], interval_seconds: float) -> None:
        """For ever. A wrong node name or missing rights end it at once; later failures do not."""
        observer = None
        while True:
            try:
                if observer is None or await self._was_cleared():
                    observer = watch(await self.resume())
                await self.publish(await observer.observe())
            except CallFailed as error:
                if observer is None and getattr(error, "status", 0) in (401, 403, 404):
                    raise
                log.warning("cannot write the report: %s", error)
            await asyncio.sleep(interval_seconds)

    async def _was_cleared(self) -> bool:
        """Removing the annotation says that a fault is mended. Only a node with one need look."""
        observed = self._stored.observed if self._stored else Observation()
        ports_well = all(port.usable or port.spare for port in observed.ports)
        if ports_well and not any(device.fault for device in observed.devices):
            return False
        await self.resume()
        return self._stored is None
