"""The running service: its parts put together, and how they start and stop."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
from collections import Counter
from contextlib import AsyncExitStack, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from extender.cluster.cache import Cache
from extender.dialects.registry import Dialects
from extender.kube.client import Api
from extender.kube.events import Events
from extender.kube.lease import Lease
from extender.kube.owners import Owners
from extender.kube.sync import Sync
from extender.kube.volcano_jobs import VolcanoJobs
from extender.scheduling.scheduler import Scheduler
from extender.scheduling.volcano.placer import Placer
from extender.server import access
from extender.server.api import ApiServer
from extender.server.binder import Binder
from extender.server.freshness import Freshness
from extender.server.grpc_api import grpc_server
from extender.server.http_api import api_app
from extender.server.leadership import Leadership
from extender.server.listeners import Doors, HttpListener, plan_doors, start_grpc
from extender.server.metrics import Metrics
from extender.server.metrics_app import Status, metrics_app
from extender.server.notices import Notices
from extender.server.options import Options
from extender.server.restorer import Restorer
from extender.server.verbs import Verbs
from extender.server.volcano import VolcanoVerbs
from extender.server.waking import keep_time, wake_pods
from extender.settings import Settings

log = logging.getLogger(__name__)

# Without nodeCacheCapable a filter call carries every Node whole, at 10 to 20 kB each.
MAX_VERB_BYTES = 128 * 2**20
# On SIGTERM, binds get this long. One that still queues for a lock is left to the next leader.
FINISH_BINDS_SECONDS = 0.5
# Then the writes already sent get this long to be answered.
SETTLE_WRITES_SECONDS = 5.0
# CPython's 700 would start a collection in most filter calls.
YOUNG_OBJECTS_PER_COLLECTION = 10_000


async def serve(options: Options, settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    doors = plan_doors(options)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(await Api.connect(options.kubeconfig))
        service = Service(options, settings, api, stack)
        await service.listen(doors)
        await service.run_until(stop)


class Service:
    """Whatever it opens is closed by `stack`."""

    def __init__(
        self, options: Options, settings: Settings, api: Api, stack: AsyncExitStack
    ) -> None:
        self._options = options
        self._api = api
        self._stack = stack
        self._stopping = False
        self._stopped = False
        self._verb_listeners: list[HttpListener] = []

        self._scheduler = Scheduler(Cache(Dialects(settings.dialects)), settings)
        self._sync = Sync(api, self._scheduler.cache)
        self._freshness = Freshness(self._sync.watches, options.max_cache_age_seconds)
        self._leadership = self._elect(options.lease) if options.lease else None

        metrics, owners = Metrics(), Owners(api)
        self._api_server = ApiServer(
            self._scheduler, settings, metrics, self._freshness.loaded, self._freshness.problem
        )
        self._events = Events(api)
        notices = Notices(self._events, metrics, self._api_server)
        # Everything that places a pod goes through here, so none of it leaves a deposed leader.
        self._writer = self._separate_api(guarded=True)
        parts = (owners, notices, metrics, self.not_serving)
        self._binder = Binder(self._writer, self._scheduler, *parts)
        self._verbs = Verbs(
            self._scheduler, self._binder, Restorer(api, self._scheduler, owners), *parts
        )
        self._volcano = VolcanoVerbs(
            Placer(self._scheduler),
            self._verbs.member,
            VolcanoJobs(api),
            notices,
            metrics,
            self.not_serving,
        )

    def not_serving(self) -> str | None:
        """Why this replica must not answer a scheduler, or write, just now."""
        if self._stopped:
            return "this xpu-extender replica is stopping"
        if self._leadership and not self._leadership.leading:
            return self._freshness.problem() or "this xpu-extender replica is not the leader"
        return self._freshness.problem()

    async def listen(self, doors: Doors) -> None:
        enter = self._stack.enter_async_context
        await enter(self._api_server)
        await enter(HttpListener(doors.metrics, metrics_app(self._api_server, self._status)))

        reviewers = [access.Reviewer(self._separate_api())] if doors.api.certificates else []
        checks = map(access.require_kubernetes_token, reviewers)
        await enter(HttpListener(doors.api, api_app(self._api_server), *checks))
        server = await grpc_server(
            self._api_server, [*map(access.RequireKubernetesToken, reviewers)]
        )
        self._stack.push_async_callback(server.stop, None)
        await start_grpc(doors.grpc, server)

        volcano_routes = self._volcano.routes()
        for door, routes in (
            (doors.scheduler, self._verbs.routes() + volcano_routes),
            (doors.volcano, volcano_routes),
        ):
            if door:
                app = web.Application(client_max_size=MAX_VERB_BYTES)
                app.add_routes(routes)
                listener = HttpListener(door, app, self._hang_up_unless_leading)
                self._verb_listeners.append(await enter(listener))

    async def run_until(self, stop: asyncio.Event) -> None:
        """A background task that fails ends the process: a restart rebuilds everything."""
        async with asyncio.TaskGroup() as group:
            work = [
                self._sync.run(),
                self._events.run(),
                self._binder.run(),
                keep_time(self._scheduler),
                wake_pods(self._writer, self._scheduler, self.not_serving),
                self._settle_in(),
            ]
            if self._leadership:
                work.append(self._leadership.run())
            tasks = [group.create_task(each) for each in work]
            await stop.wait()
            log.info("stopping")
            settled = await self._finish_writes()
            for task in tasks:
                task.cancel()
        if self._leadership:
            await self._leadership.resign(settled)
        await self._binder.drain()

    async def _finish_writes(self) -> bool:
        """Whether the outcome of every write is known."""
        self._stopping = True
        for listener in self._verb_listeners:
            await listener.stop_accepting()
        with suppress(TimeoutError):
            async with asyncio.timeout(FINISH_BINDS_SECONDS):
                await self._binder.drain()
        self._stopped = True
        return await self._writer.idle_within(SETTLE_WRITES_SECONDS)

    async def _settle_in(self) -> None:
        gc.set_threshold(YOUNG_OBJECTS_PER_COLLECTION)
        while not self._freshness.loaded():
            await asyncio.sleep(0.02)
        # Full collections need never walk the modules and the first list again. Frozen objects
        # are still freed when their last reference goes.
        gc.freeze()
        log.info("loaded %d nodes", len(self._scheduler.cache.names()))

    def _elect(self, lease_path: str) -> Leadership:
        options = self._options
        # Connections of its own, so that no burst of binds delays a renewal.
        api = self._separate_api()
        namespace, _, name = lease_path.partition("/")
        identity = f"{options.pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
        lease = Lease(api, namespace, name, identity, options.lease_seconds)
        return Leadership(api, lease, self._freshness, options.pod_name, self._leadership_changed)

    def _leadership_changed(self, leading: bool) -> None:
        # When stopping, the last binds are still being answered.
        if not leading and not self._stopping:
            self._scheduler.holds.clear()
            for listener in self._verb_listeners:
                listener.drop_connections()

    @web.middleware
    async def _hang_up_unless_leading(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        """Make the scheduler dial the Service again, rather than keep asking a standby."""
        response = await handler(request)
        if self._stopping or (self._leadership and not self._leadership.leading):
            response.force_close()
        return response

    def _separate_api(self, guarded: bool = False) -> Api:
        api = self._api.separate(self.not_serving if guarded else None)
        self._stack.push_async_callback(api.close)
        return api

    def _status(self) -> Status:
        # Two watches may be of one resource, as with the plugins' ConfigMaps.
        ages: dict[str, float] = {}
        lists, unreadable = Counter[str](), Counter[str]()
        for watch in self._sync.watches:
            ages[watch.resource] = max(watch.age_seconds, ages.get(watch.resource, 0))
            lists[watch.resource] += watch.lists
            unreadable[watch.resource] += watch.unreadable
        return Status(
            not_ready=self._freshness.problem() or "",
            leader=self._leadership is None or self._leadership.leading,
            watch_age_seconds=ages,
            relists=lists,
            unreadable_objects=unreadable,
        )
