"""A Lease that at most one replica holds.

No replica reads another's timestamps. A standby waits until it has seen the Lease unchanged for
the whole duration, on its own monotonic clock. The holder gives up earlier than that, counting
from before it sent its last successful renewal. Only the clocks' rates need agree.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from extender.kube.client import Api, ApiError, CallFailed
from extender.kube.watch import Watch
from extender.objects.meta import Meta, Object, Wire

log = logging.getLogger(__name__)

# The rest of the duration lets writes that are already on their way land before a takeover.
HELD_FRACTION = 0.7
RENEW_FRACTION = 0.15
RETRY_FRACTION = 0.03


class _Spec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None


class _Record(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Nudge(asyncio.Event):
    """A watch's sink that only says that the Lease is worth reading again."""

    def put(self, _: object) -> None:
        self.set()

    delete = relisted = put


class Lease:
    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        identity: str,
        duration_seconds: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.namespace = namespace
        self.name = name
        self._api = api
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._duration_seconds = duration_seconds
        self._clock = clock
        self._record = _Record(Meta(name=name))
        self._changed_at = clock()
        self._held_until = float("-inf")
        self._complaint = ""

    @property
    def held(self) -> bool:
        """Asks the clock each time, so it is false the instant a frozen process wakes."""
        return self._clock() < self._held_until

    async def acquire(self, willing: Callable[[], bool] = lambda: True) -> None:
        """Wait until the Lease is ours. It is watched throughout, but taken only when willing."""
        nudge = _Nudge()
        selector = {"fieldSelector": f"metadata.name={self.name}"}
        watching = asyncio.create_task(
            Watch(self._api, self._folder, Object, nudge, params=selector).run()
        )
        try:
            while True:
                nudge.clear()
                wait_seconds = self._duration_seconds * RETRY_FRACTION
                try:
                    await self._read()
                    if (left := self._seconds_until_free()) > 0:
                        wait_seconds = min(left, self._duration_seconds * RENEW_FRACTION)
                    elif willing():
                        await self._claim()
                        if self.held:
                            return
                except CallFailed as error:
                    self._complain(error)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_seconds):
                        await nudge.wait()
        finally:
            watching.cancel()

    async def keep(self) -> None:
        """Renew the Lease, and return once it is no longer held."""
        fraction = RENEW_FRACTION
        while self.held:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._held_until - self._clock()):
                    await asyncio.sleep(self._duration_seconds * fraction)
                    fraction = RENEW_FRACTION if await self._renew() else RETRY_FRACTION

    def abandon(self) -> None:
        """Stop holding, but leave the standbys to wait: a write of ours may still be under way."""
        self._held_until = float("-inf")

    async def release(self) -> None:
        """Let a standby take over at once. Nothing may be written after this is called."""
        self.abandon()
        # Twice, since our last renewal may land between the read and the write.
        for _ in range(2):
            try:
                await self._read()
                spec = self._record.spec
                if spec.holder_identity == self._identity:
                    await self._write(msgspec.structs.replace(spec, holder_identity=""))
                return
            except CallFailed as error:
                self._complain(error)

    async def _renew(self) -> bool:
        try:
            # Read first: an earlier renewal may have been stored though its answer was lost.
            await self._read()
            if self.held and self._record.spec.holder_identity == self._identity:
                await self._claim()
                return True
            self.abandon()
        except CallFailed as error:
            self._complain(error)
        return False

    def _seconds_until_free(self) -> float:
        spec = self._record.spec
        if spec.holder_identity in ("", self._identity):
            return 0
        return self._changed_at + spec.lease_duration_seconds - self._clock()

    async def _read(self) -> None:
        try:
            body = await self._api.get(self._path, timeout_seconds=self._call_seconds)
        except ApiError as error:
            if error.status != 404:
                raise
            # Deleting the Lease does not stop its holder at once, so its term is waited out.
            self._observe(_Record(Meta(name=self.name), self._record.spec))
        else:
            self._observe(msgspec.json.decode(body, type=_Record))

    async def _claim(self) -> None:
        sent_at = self._clock()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        last = self._record.spec
        ours = last.holder_identity == self._identity
        await self._write(
            _Spec(
                holder_identity=self._identity,
                lease_duration_seconds=self._duration_seconds,
                lease_transitions=last.lease_transitions + (not ours),
                acquire_time=last.acquire_time if ours else now,
                renew_time=now,
            )
        )
        self._held_until = sent_at + self._duration_seconds * HELD_FRACTION
        self._complaint = ""

    async def _write(self, spec: _Spec) -> None:
        """Store `spec` only if the Lease is as we last saw it."""
        meta = self._record.metadata
        body = msgspec.json.encode(_Record(meta, spec))
        if meta.resource_version:
            stored = await self._api.put(self._path, body, timeout_seconds=self._call_seconds)
        else:
            stored = await self._api.post(self._folder, body, timeout_seconds=self._call_seconds)
        self._observe(msgspec.json.decode(stored, type=_Record))

    def _observe(self, record: _Record) -> None:
        if record.metadata.resource_version != self._record.metadata.resource_version:
            self._changed_at = self._clock()
        self._record = record

    def _complain(self, error: CallFailed) -> None:
        lost_a_race = isinstance(error, ApiError) and error.status == 409
        if not lost_a_race and str(error) != self._complaint:
            log.warning("lease %s/%s: %s", self.namespace, self.name, error)
        self._complaint = str(error)

    @property
    def _path(self) -> str:
        return f"{self._folder}/{self.name}"

    @property
    def _call_seconds(self) -> float:
        # Short enough that a call on a dead connection leaves time for another.
        return self._duration_seconds * HELD_FRACTION / 2.5
