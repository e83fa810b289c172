"""List a resource, then follow its changes, for as long as the service runs."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Generic, Protocol, TypeVar

import msgspec

from extender.kube.client import Api, ApiError, CallFailed, NoAnswer, Params

log = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

# The server ends each watch after this long. That clean end is a quiet cluster's sign of life.
WINDOW_SECONDS = 10
ABSENT_RETRY_SECONDS = 60.0
LIST_TIMEOUT_SECONDS = 60.0
MAX_BACKOFF_SECONDS = 2.0
# A reply takes a few turns of the loop, and waits for one slice in each.
SLICE_SECONDS = 0.0003
# The API server walks the rest of the list for every page, so small pages are slow.
FIRST_PAGE_ITEMS = 5000
# Splitting a page into its items cannot yield, so pages shrink once filters are being served.
LATER_PAGE_ITEMS = 100
MAX_PATIENCE_SECONDS = 0.5


class Sink(Protocol[T_contra]):
    """What a watch feeds. Any call may be repeated, and none may block."""

    def put(self, obj: T_contra, /) -> None: ...

    def delete(self, obj: T_contra, /) -> None: ...

    def relisted(self, uids: set[str], /) -> None:
        """A whole list has been put. Whatever is not among these no longer exists."""


class _Meta(msgspec.Struct, rename="camel", gc=False):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Identity(msgspec.Struct, gc=False):
    metadata: _Meta


class _Page(msgspec.Struct):
    metadata: _Meta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


_identity = msgspec.json.Decoder(_Identity)
_event = msgspec.json.Decoder(_Event)


async def list_all(api: Api, path: str, kind: type[T], params: Params | None = None) -> list[T]:
    """Every object under `path`, once. One that cannot be decoded is logged and left out."""
    decoder = msgspec.json.Decoder(kind)
    found = []
    async with aclosing(_pages(api, path, params or {}, FIRST_PAGE_ITEMS)) as pages:
        async for page in pages:
            for raw in page.items or ():
                try:
                    found.append(decoder.decode(raw))
                except msgspec.DecodeError as error:
                    name = _identity.decode(raw).metadata.name
                    log.warning("cannot read %s in %s: %s", name, path, error)
    return found


async def _page(api: Api, path: str, query: Params) -> _Page:
    body = await api.get(path, query, timeout_seconds=LIST_TIMEOUT_SECONDS)
    try:
        return msgspec.json.decode(body, type=_Page)
    except msgspec.DecodeError as error:
        raise NoAnswer(f"the answer for {path} is not a list: {error}") from error


async def _pages(api: Api, path: str, params: Params, size: int) -> AsyncGenerator[_Page, None]:
    """One consistent snapshot. Each page is on its way while the one before is being used."""
    query = {**params, "limit": size}
    page = await _page(api, path, query)
    while page.metadata.next_page:
        coming = asyncio.create_task(
            _page(api, path, query | {"continue": page.metadata.next_page})
        )
        try:
            await asyncio.sleep(0)
            yield page
            page = await coming
        finally:
            coming.cancel()
    yield page


class Watch(Generic[T]):
    """Keeps a sink equal to the API server's objects under one path, while `run` runs.

    `kind` is a msgspec struct with `metadata.uid` and `metadata.resource_version`, whose other
    fields have defaults. An `optional` resource that the cluster does not serve counts as empty.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        sink: Sink[T],
        *,
        params: Params | None = None,
        optional: bool = False,
        window_seconds: int = WINDOW_SECONDS,
        absent_retry_seconds: float = ABSENT_RETRY_SECONDS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.path = path
        self.resource = path.rpartition("/")[2]
        self.loaded = False
        self.absent = False
        self.error: CallFailed | None = None
        """Why the last attempt failed, until one succeeds."""
        self.lists = 0
        self.unreadable = 0
        """How many objects could not be decoded or applied. Each keeps its last good state."""
        self._api = api
        self._decoder = msgspec.json.Decoder(kind)
        self._sink = sink
        self._params = params or {}
        self._optional = optional
        self._window_seconds = window_seconds
        self._absent_retry_seconds = absent_retry_seconds
        self._clock = clock
        self._heard_at = clock()
        self._version = 0
        self._must_list = True
        self._failures = 0
        self._list_seconds = 0.0
        self._slice_ends = 0.0
        self._following: asyncio.Timeout | None = None

    @property
    def age_seconds(self) -> float:
        """Time since the last sign of life. At most one window on a healthy cluster."""
        return 0.0 if self.absent else self._clock() - self._heard_at

    async def run(self) -> None:
        while True:
            try:
                if self._must_list:
                    await self._list()
                await self._follow_until_interrupted()
            except CallFailed as error:
                await asyncio.sleep(self._note_failure(error))

    async def catch_up(self, cause_event: Callable[[], Awaitable[None]] | None = None) -> None:
        """Return once the sink holds every change stored before this call. May raise CallFailed."""
        if self.absent:
            return
        page = await _page(self._api, self.path, {**self._params, "limit": 1})
        present = int(page.metadata.resource_version)
        if cause_event is not None:
            await cause_event()
        # Any later event proves the point. A quiet resource sends none, and the server offers
        # no bookmark on demand, so then only a new list does. The dearer that is, the longer an
        # event is worth waiting for.
        patience_ends = self._clock() + min(self._list_seconds / 4, MAX_PATIENCE_SECONDS)
        while self._version < present and not self.absent:
            if self._clock() >= patience_ends:
                self.relist()
            await asyncio.sleep(0.01)

    def relist(self) -> None:
        """Drop the current watch and list again."""
        self._must_list = True
        if self._following is not None and not self._following.expired():
            self._following.reschedule(0)

    def _note_failure(self, error: CallFailed) -> float:
        """Record a failure and say how many seconds to wait."""
        status = error.status if isinstance(error, ApiError) else None
        # 410: our place in the history is gone. 504: the server has not reached it.
        self._must_list |= status in (404, 410, 504)
        if status == 404 and self._optional:
            self._sink.relisted(set())
            self.loaded, self.absent, self.error = True, True, None
            return self._absent_retry_seconds
        if str(error) != str(self.error):
            log.log(logging.INFO if status == 410 else logging.WARNING, "%s: %s", self.path, error)
        self.error = error
        self._failures += 1
        ceiling = min(MAX_BACKOFF_SECONDS, 0.05 * 2.0 ** min(self._failures, 10))
        return random.uniform(ceiling / 2, ceiling)

    async def _list(self) -> None:
        started_at = self._clock()
        uids: set[str] = set()
        size = LATER_PAGE_ITEMS if self.loaded else FIRST_PAGE_ITEMS
        async with aclosing(_pages(self._api, self.path, self._params, size)) as pages:
            async for page in pages:
                for raw in page.items or ():
                    uids.add(self._apply(raw, deleted=False).uid)
                    if time.perf_counter() >= self._slice_ends:
                        await self._start_slice()
        self._sink.relisted(uids)
        self._version = int(page.metadata.resource_version)
        self._heard_at = started_at
        self._list_seconds = self._clock() - started_at
        self.lists += 1
        self.loaded, self.absent, self.error, self._must_list = True, False, None, False

    async def _follow_until_interrupted(self) -> None:
        try:
            async with asyncio.timeout(None) as self._following:
                await self._follow()
        except TimeoutError:
            pass
        finally:
            self._following = None

    async def _follow(self) -> None:
        query = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": self._window_seconds,
        }
        started_at = self._clock()
        # The server's own timeout never arrives through a connection that has died in silence.
        deadline_seconds = 1.5 * self._window_seconds + 1
        async with self._api.stream(self.path, query, timeout_seconds=deadline_seconds) as body:
            unfinished = b""
            async for chunk in body.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    self._handle(line)
                    if time.perf_counter() >= self._slice_ends:
                        await self._start_slice()
        if self._clock() - started_at < self._window_seconds / 2:
            raise NoAnswer("the API server ended the watch early")
        self._heard()

    def _handle(self, line: bytes) -> None:
        try:
            event = _event.decode(line)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=_Status)
                raise ApiError(status.code, status.message)
            if event.type == "BOOKMARK":
                meta = _identity.decode(event.object).metadata
            else:
                meta = self._apply(event.object, deleted=event.type == "DELETED")
        except msgspec.DecodeError as error:
            self._must_list = True
            raise NoAnswer(f"the watch sent something that is not an event: {error}") from error
        self._version = int(meta.resource_version)
        self._heard()

    def _apply(self, raw: msgspec.Raw, deleted: bool) -> _Meta:
        try:
            obj = self._decoder.decode(raw)
            if deleted:
                self._sink.delete(obj)
            else:
                self._sink.put(obj)
        except Exception:  # One object must never stop a watch, whatever is wrong with it.
            identity = _identity.decode(raw)
            self.unreadable += 1
            log.exception("cannot apply %s in %s", identity.metadata.name, self.path)
            bare = msgspec.json.encode(identity)
            if deleted and bare != bytes(raw):
                self._apply(msgspec.Raw(bare), deleted=True)
            return identity.metadata
        return obj.metadata  # type: ignore[attr-defined, no-any-return]

    def _heard(self) -> None:
        self._heard_at = self._clock()
        self._failures = 0
        self.error = None

    async def _start_slice(self) -> None:
        await asyncio.sleep(0)
        self._slice_ends = time.perf_counter() + SLICE_SECONDS
