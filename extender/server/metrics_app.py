"""/metrics, /healthz and /readyz. A scrape is rendered in the replica's process."""

import itertools
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiohttp import web
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from extender.api import wire
from extender.api.replica import Replica
from extender.errors import Unavailable
from extender.server.api import ApiServer
from extender.server.http_bodies import accepts_gzip, respond
from extender.server.metrics import BUCKET_SECONDS, Latencies, Metrics
from extender.server.metrics_cluster import PREFIX, device_text, trouble_families

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True, slots=True)
class Status:
    not_ready: str = ""  # why not; empty when ready
    leader: bool = True
    # Each by watched resource.
    watch_age_seconds: Mapping[str, float] = field(default_factory=dict)
    relists: Mapping[str, int] = field(default_factory=dict)
    unreadable_objects: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Reading:
    """The service's own figures at one moment."""

    status: Status
    loaded: bool
    pickled_metrics: bytes
    worker_deaths: dict[str, int]
    pids: dict[str, int | None]


def metrics_app(api: ApiServer, status: Callable[[], Status]) -> web.Application:
    async def metrics(request: web.Request) -> web.Response:
        workers = (api.jobs, api.reader)
        reading = _Reading(
            status(),
            api.ready(),
            # Copied here, as the verbs go on counting while it is sent.
            pickle.dumps(api.metrics),
            {worker.name: worker.deaths for worker in workers},
            {"service": os.getpid(), "job": api.jobs.pid},
        )
        form = wire.Format(accepts_gzip=accepts_gzip(request))
        try:
            if reading.loaded:
                body = await api.read(_render, reading, form)
            else:
                body = await api.reader.run(_render, None, reading, form)
        except Unavailable as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error
        return respond(body, {"Content-Type": _CONTENT_TYPE})

    async def healthz(_: web.Request) -> web.Response:
        # A task that fails ends the process, so to answer at all is to be alive.
        return _probe("")

    async def readyz(_: web.Request) -> web.Response:
        return _probe(status().not_ready)

    app = web.Application(handler_args={"handler_cancellation": True})
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)]
    )
    return app


def _probe(problem: str) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")


# The rest runs in the worker.


@dataclass
class _Families:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _render(replica: Replica | None, reading: _Reading, form: wire.Format) -> wire.Body:
    families = [
        *_verb_families(pickle.loads(reading.pickled_metrics)),
        *_status_families(reading),
        *_process_families({**reading.pids, "replica": os.getpid()}),
        *(trouble_families(replica, time.time()) if replica else ()),
    ]
    devices = device_text(replica) if replica else ""
    return wire.compress(generate_latest(_Families(families)) + devices.encode(), form)


def _verb_families(metrics: Metrics) -> Iterator[Metric]:
    yield _histogram("verb_duration_seconds", "Time to answer a scheduler.", metrics.verbs, "verb")
    yield _histogram(
        "api_duration_seconds", "Time to answer an API call.", metrics.calls, "method", "code"
    )
    yield _counter("verdicts", "Nodes judged by filter calls.", metrics.verdicts, "reason")
    yield _counter("binds", "Binds, by how they ended.", metrics.binds, "outcome")
    yield _counter(
        "memory_checks", "Memory verdicts on pods.", metrics.memory_checks, "verdict", "enforced"
    )


def _status_families(reading: _Reading) -> Iterator[Metric]:
    status = reading.status
    for name, meaning, value in (
        ("ready", "1 while /readyz passes.", not status.not_ready),
        ("leader", "1 on the replica that may bind.", status.leader),
        ("cache_loaded", "1 once nodes and pods have been listed.", reading.loaded),
    ):
        yield GaugeMetricFamily(PREFIX + name, meaning, value)
    yield _gauge(
        "cache_age_seconds",
        "Time since the cache was last known to be current.",
        status.watch_age_seconds,
        "resource",
    )
    yield _counter("relists", "Full lists after the first.", status.relists, "resource")
    yield _counter(
        "unreadable_objects", "Objects that did not decode.", status.unreadable_objects, "resource"
    )
    yield _counter("worker_deaths", "Worker processes lost.", reading.worker_deaths, "process")


def _process_families(pids: Mapping[str, int | None]) -> Iterator[Metric]:
    figures = {
        process: {
            family.name: family.samples[0].value
            for family in ProcessCollector(pid=partial(int, pid), registry=None).collect()
        }
        for process, pid in pids.items()
        if pid
    }
    for make, name, meaning in (
        (_gauge, "process_resident_memory_bytes", "Resident memory."),
        (_gauge, "process_open_fds", "Open file descriptors."),
        (_counter, "process_cpu_seconds", "User and system CPU time."),
    ):
        values = {process: found[name] for process, found in figures.items() if name in found}
        yield make(name, meaning, values, "process")


def _gauge(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, meaning, labels=labels), values)


def _counter(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, meaning, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in values.items():
        family.add_metric(_label_values(key), value)
    return family


def _histogram(name: str, meaning: str, values: Mapping[Any, Latencies], *labels: str) -> Metric:
    family = HistogramMetricFamily(PREFIX + name, meaning, labels=labels)
    bounds = [*map(floatToGoString, BUCKET_SECONDS), "+Inf"]
    for key, latencies in values.items():
        buckets = list(zip(bounds, itertools.accumulate(latencies.counts), strict=True))
        family.add_metric(_label_values(key), buckets, latencies.total_seconds)
    return family


def _label_values(key: object) -> list[str]:
    parts = key if isinstance(key, tuple) else (key,)
    return [str(part).lower() if isinstance(part, bool) else str(part) for part in parts]
