"""Binds a pod: choose and assume, take the node's lock, write the Binding.

An assumption ends in one of two ways only: the watch shows the pod bound or gone, or the API
server proves that it is not bound. A timeout or a 500 proves nothing.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from extender.kube.client import Api, ApiError, CallFailed
from extender.kube.lock import Locked, NodeLocks
from extender.kube.owners import Owners
from extender.kube.pods import bind_pod, get_pod, patch_pod, settled_pod
from extender.objects.pod import Pod
from extender.scheduling.assign import Assumed
from extender.scheduling.reasons import Reason
from extender.scheduling.scheduler import Scheduler
from extender.server.metrics import Metrics
from extender.server.notices import Notices
from extender.workloads.membership import Membership

log = logging.getLogger(__name__)

SWEEP_SECONDS = 1.0
# Others write to a pod too; kube-scheduler does after each failed attempt.
BIND_TRIES = 4


class _Refused(Exception):
    """The pod was not bound, and we know it."""


class _Unknown(Exception):
    """The Binding may have been stored."""

    def __init__(self, cause: CallFailed) -> None:
        self.cause = cause


class Binder:
    def __init__(
        self,
        api: Api,
        scheduler: Scheduler,
        owners: Owners,
        notices: Notices,
        metrics: Metrics,
        not_serving: Callable[[], str | None],
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._owners = owners
        self._notices = notices
        self._metrics = metrics
        self._not_serving = not_serving
        self._locks = NodeLocks(api, scheduler.cache)
        self._busy: dict[str, asyncio.Task[str]] = {}

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> str:
        """Why the pod was not bound; empty if it was. Goes on if the caller hangs up."""
        if uid in self._busy:
            return "an earlier bind of this pod is still under way"
        task = self._busy[uid] = asyncio.create_task(self._counted(namespace, name, uid, node))
        task.add_done_callback(lambda _: self._busy.pop(uid))
        return await asyncio.shield(task)

    async def drain(self) -> None:
        """Wait for the binds under way."""
        while self._busy:
            await asyncio.wait(list(self._busy.values()))

    async def run(self) -> None:
        """Settle the assumptions that the watch has not, and clear abandoned locks."""
        suspects: set[str] = set()
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            if self._not_serving():
                continue
            overdue, suspects = suspects, self._cache.assumed.keys() - self._busy.keys()
            for uid in overdue & suspects:
                if (pod := self._cache.assumed.get(uid)) and uid not in self._busy:
                    await self._settle(pod)
            hosts = self._cache.hosts
            for node in hosts.name[hosts.jammed]:
                with suppress(CallFailed):
                    await self._locks.sweep(node)

    async def _counted(self, namespace: str, name: str, uid: str, node: str) -> str:
        try:
            await self._bind(namespace, name, uid, node)
        except (_Refused, Locked, CallFailed) as error:
            outcome = {_Refused: "refused", Locked: "locked"}.get(type(error), "failed")
            log.info("did not bind %r to %r: %s", f"{namespace}/{name}", node, error)
            self._metrics.count_bind(outcome)
            return str(error)
        self._metrics.count_bind("bound")
        return ""

    async def _bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        if objection := self._not_serving():
            raise _Refused(objection)
        if (earlier := self._cache.assumed.get(uid)) and await self._settle(earlier) is None:
            raise _Refused("the outcome of an earlier bind of this pod is not known yet")
        pod = self._cache.pending.get(uid)
        if pod is None or uid in self._cache.assumed:
            pod = await get_pod(self._api, namespace, name)
        if pod is None or (pod.metadata.uid, pod.key) != (uid, f"{namespace}/{name}"):
            raise _Refused("the pod no longer exists")
        member = await self._owners.member(pod)
        tenant = self._cache.tenant(uid)
        if bound_to := pod.spec.node_name or (tenant and tenant.node):
            if bound_to != node:
                raise _Refused(f"the pod is already bound to {bound_to}")
            return
        assumed = self._assume(pod, node, member)
        try:
            if assumed.assignment.labels:
                pod = await patch_pod(self._api, pod, labels=assumed.assignment.labels)
            if assumed.lock_keys:
                async with self._locks.taken(node, assumed.lock_keys, pod):
                    assumed = self._choose_again(pod, node, member, assumed)
                    await self._write_binding(pod, node, assumed)
            else:
                await self._write_binding(pod, node, assumed)
        except _Unknown as unknown:
            if await self._settle(assumed.pod) != node:
                raise unknown.cause from None
        except (_Refused, Locked, CallFailed):
            await self._undo(pod, node, locked=bool(assumed.lock_keys))
            raise
        self._notices.placed(assumed.request, assumed.memory)

    def _assume(self, pod: Pod, node: str, member: Membership | None) -> Assumed:
        assumed = self._scheduler.assume(pod, node, member)
        if isinstance(assumed, Reason):
            raise _Refused(f"node {node}: {assumed.text}")
        return assumed

    def _choose_again(
        self, pod: Pod, node: str, member: Membership | None, before: Assumed
    ) -> Assumed:
        """While we queued, a device may have failed, or another scheduler may have taken it."""
        if pod.metadata.uid not in self._cache.assumed:
            raise _Refused("the pod was deleted or bound while it waited for the node's lock")
        assumed = self._assume(pod, node, member)
        if assumed.lock_keys != before.lock_keys:
            raise _Refused(f"node {node} changed its device plugin")
        return assumed

    async def _write_binding(self, pod: Pod, node: str, assumed: Assumed) -> None:
        for tries_left in reversed(range(BIND_TRIES)):
            try:
                await bind_pod(self._api, pod, node, assumed.assignment.annotations)
                return
            except CallFailed as error:
                if not error.definite:
                    raise _Unknown(error) from error
                if not (isinstance(error, ApiError) and error.status == 409 and tries_left):
                    raise
                newer = await get_pod(self._api, pod.metadata.namespace, pod.metadata.name)
                if newer is None or newer.metadata.uid != pod.metadata.uid:
                    raise
                if newer.spec.node_name:
                    raise _Unknown(error) from error
                pod = newer

    async def _settle(self, assumed: Pod) -> str | None:
        """Where an assumed pod is: a node's name, empty for nowhere, None if still unknown."""
        meta, node = assumed.metadata, assumed.spec.node_name
        try:
            stored = await settled_pod(self._api, meta.namespace, meta.name)
        except CallFailed:
            return None
        if (
            stored
            and stored.metadata.uid == meta.uid
            and stored.spec.node_name
            and not stored.finished
        ):
            return stored.spec.node_name
        # A later bind may have replaced the assumption while we asked.
        if self._cache.assumed.get(meta.uid, assumed) is assumed:
            await self._undo(assumed, node, locked=True)
        return ""

    async def _undo(self, pod: Pod, node: str, locked: bool) -> None:
        self._cache.forget(pod.metadata.uid)
        if locked:
            # If this fails, the next bind there or the sweep finds the lock abandoned.
            with suppress(CallFailed):
                await self._locks.release(node, pod)
