"""kube-scheduler's extender protocol. Its wire spellings stop here."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from aiohttp import web

from extender.cluster.tables import Array
from extender.kube.owners import Owners
from extender.objects.meta import Object
from extender.objects.pod import Pod
from extender.scheduling.reasons import FITS
from extender.scheduling.scheduler import Filtered, Scheduler
from extender.server.binder import Binder
from extender.server.metrics import Metrics
from extender.server.notices import Notices
from extender.server.restorer import Restorer
from extender.server.verb_route import bad_call_if_unreadable, verb_route
from extender.workloads.membership import Membership

T = TypeVar("T")


class _Wire(msgspec.Struct, rename="pascal", gc=False):
    pass


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _NodeName(msgspec.Struct, gc=False):
    name: str


class _Named(msgspec.Struct, gc=False):
    metadata: _NodeName


_named = msgspec.json.Decoder(_Named)
_names = msgspec.json.Decoder(list[str])
_NULL = msgspec.Raw(b"null")


class _Offer(_Wire):
    """Names travel with `nodeCacheCapable`, and whole nodes without."""

    pod: Pod
    nodes: _NodeList | None = None
    node_names: msgspec.Raw = _NULL

    def __post_init__(self) -> None:
        if self.node_names != _NULL:
            self.nodes = None

    def names(self) -> list[str]:
        with bad_call_if_unreadable("a list of nodes"):
            if self.nodes is not None:
                return [_named.decode(raw).metadata.name for raw in self.nodes.items or ()]
            return [] if self.node_names == _NULL else _names.decode(self.node_names)


class _MetaPod(_Wire):
    uid: str = msgspec.field(name="UID")


class _MetaVictims(_Wire):
    pods: list[_MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _Victims(_Wire):
    pods: list[Object] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _Preemption(_Wire):
    pod: Pod
    node_name_to_victims: dict[str, _Victims] | None = None
    node_name_to_meta_victims: dict[str, _MetaVictims] | None = None


class _Binding(_Wire):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


class _Passed(NamedTuple):
    names: msgspec.Raw
    spelt: Array
    hosts: Array


class Verbs:
    def __init__(
        self,
        scheduler: Scheduler,
        binder: Binder,
        restorer: Restorer,
        owners: Owners,
        notices: Notices,
        metrics: Metrics,
        not_serving: Callable[[], str | None],
    ) -> None:
        self._scheduler = scheduler
        self._binder = binder
        self._restorer = restorer
        self._owners = owners
        self._notices = notices
        self._metrics = metrics
        self._not_serving = not_serving
        self._passed: _Passed | None = None

    def routes(self) -> list[web.RouteDef]:
        return [
            self._route("filter", _Offer, self._filter),
            self._route("prioritize", _Offer, self._prioritize),
            self._route("preempt", _Preemption, self._preempt),
            self._route("bind", _Binding, self._bind),
        ]

    def _route(
        self, verb: str, kind: type[T], answer: Callable[[T], Awaitable[bytes]]
    ) -> web.RouteDef:
        def follow_up() -> None:
            asyncio.get_running_loop().call_soon(self._scheduler.adviser.follow_up)

        return verb_route(self._metrics, verb, kind, answer, follow_up)

    async def _filter(self, offer: _Offer) -> bytes:
        member = await self.member(offer.pod)
        if objection := self._not_serving():
            # An error is retried after a short backoff; a refusal waits for a cluster event.
            return msgspec.json.encode({"Error": objection})
        names = offer.names()
        filtered = self._scheduler.filter(offer.pod, names, member)
        if self._scheduler.put_off(filtered):
            return msgspec.json.encode({"Error": "every node with room has a full queue of binds"})
        self._report(filtered)
        spelt = _spelt(names, filtered.hosts)
        failed: dict[bool, list[str]] = {False: [], True: []}
        counts = Counter({FITS: len(names)})
        for reason, nodes in filtered.verdicts.counts():
            counts[reason.label] += nodes
            counts[FITS] -= nodes
        for code, reason in enumerate(filtered.verdicts.reasons.values, 1):
            if refused := spelt.compress(filtered.verdicts.codes == code).tolist():
                failed[reason.never].append(_each('"', refused, f'":{_quoted(reason.text)}'))
        self._metrics.count_verdicts(counts)
        if offer.nodes is None:
            kept = np.flatnonzero(filtered.passed)
            spelt = spelt.take(kept)
            listed = "[" + _each('"', spelt.tolist(), '"') + "]"
            self._passed = _Passed(msgspec.Raw(listed), spelt, filtered.hosts.take(kept))
            passed = f'"NodeNames":{listed}'
        else:
            items = offer.nodes.items or []
            echoed = [items[at] for at in np.flatnonzero(filtered.passed)]
            passed = '"Nodes":' + msgspec.json.encode({"items": echoed}).decode()
        return (
            f'{{{passed},"FailedNodes":{{{",".join(failed[False])}}},'
            f'"FailedAndUnresolvableNodes":{{{",".join(failed[True])}}},"Error":""}}'
        ).encode()

    def _report(self, filtered: Filtered) -> None:
        request = filtered.request
        if request and request.check and not filtered.passed.any():
            roomiest = self._scheduler.best_refused(request, filtered.hosts)
            if roomiest is not None:
                self._notices.refused(request, roomiest)

    async def _prioritize(self, offer: _Offer) -> bytes:
        member = await self.member(offer.pod)
        self._require_serving()
        # These are the nodes that filter has just passed, and comparing beats reading them.
        last, self._passed = self._passed, None
        if last and self._scheduler.adviser.expected(offer.pod) and offer.node_names == last.names:
            _, spelt, hosts = last
        else:
            names = offer.names()
            hosts = self._scheduler.cache.hosts.rows(names)
            spelt = _spelt(names, hosts)
        scores = self._scheduler.scores(offer.pod, hosts, member)
        groups = [
            _each('{"Host":"', spelt.compress(scores == score).tolist(), f'","Score":{score}}}')
            for score in np.flatnonzero(np.bincount(scores)).tolist()
        ]
        return f"[{','.join(groups)}]".encode()

    async def _preempt(self, preemption: _Preemption) -> bytes:
        member = await self.member(preemption.pod)
        self._require_serving()
        candidates = preemption.node_name_to_meta_victims or {
            node: _MetaVictims(
                [_MetaPod(pod.metadata.uid) for pod in victims.pods or ()], victims.violations
            )
            for node, victims in (preemption.node_name_to_victims or {}).items()
        }
        uids = {node: [pod.uid for pod in each.pods or ()] for node, each in candidates.items()}
        # Victims that break a disruption budget are considered only if the others will not do.
        harmless = {node: uids[node] for node, each in candidates.items() if not each.violations}
        kept = self._scheduler.preempt(preemption.pod, harmless, member)
        if not kept and len(harmless) < len(uids):
            kept = self._scheduler.preempt(preemption.pod, uids, member)
        return msgspec.json.encode(
            {"NodeNameToMetaVictims": {node: candidates[node] for node in kept}}
        )

    async def _bind(self, binding: _Binding) -> bytes:
        error = await self._binder.bind(
            binding.pod_namespace, binding.pod_name, binding.pod_uid, binding.node
        )
        return msgspec.json.encode({"Error": error})

    async def member(self, pod: Pod) -> Membership | None:
        """All that a decision has to wait for."""
        if not (self._scheduler.holds.restored or self._not_serving()):
            await self._restorer.restore()
        return await self._owners.member(pod)

    def _require_serving(self) -> None:
        if objection := self._not_serving():
            raise web.HTTPServiceUnavailable(text=objection)


def _spelt(names: list[str], hosts: Array) -> Array:
    """The names as JSON spells them. A real node's name needs no escaping."""
    spelt = np.fromiter(names, object, len(names))
    for at in np.flatnonzero(hosts == 0).tolist():
        spelt[at] = _quoted(names[at])[1:-1]
    return spelt


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _each(before: str, names: list[str], after: str) -> str:
    """JSON for many nodes that get one answer. A join is several times quicker than an encoder."""
    return before + f"{after},{before}".join(names) + after if names else ""
