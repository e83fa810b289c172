"""The pods that wait for devices, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.tables import Array, HostSet, HostTable
from extender.cluster.tenant import pod_view
from extender.cluster.views import WaitingView
from extender.dialects.contract import Demand, running_devices
from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.scheduling.reasons import HELD, UNKNOWN_NODE, Verdicts
from extender.scheduling.request import Request
from extender.workloads.membership import Membership, membership
from extender.workloads.training import TRAINING

# A filter call can outrun the watch. A pod that has not shown by then was deleted before it.
_UNSEEN_SECONDS = 10.0


@dataclass(slots=True)
class Refused:
    """A pod that we turned away from every node offered."""

    request: Request
    offered: HostSet
    unseen: tuple[str, ...]
    """Offered nodes that the cache did not have."""
    gains: int
    """The cluster's count of gains when the pod was last judged."""

    def hosts(self, table: HostTable) -> Array:
        return np.append(np.flatnonzero(self.offered.mask(table.size)), table.rows(self.unseen))


class Waitlist:
    def __init__(self, cache: Cache) -> None:
        self.views: dict[str, WaitingView] = {}
        self.refused: dict[str, Refused] = {}
        self._cache = cache
        self._unseen_since: dict[str, float] = {}
        cache.on_pending.append(self._pod_changed)

    @property
    def gains(self) -> int:
        return self._cache.gains + self._cache.ledger.releases

    def refuse(
        self, pod: Pod, request: Request | None, names: list[str], hosts: Array, verdicts: Verdicts
    ) -> None:
        """`request` is None for a pod that cannot be read: no change in the cluster will help."""
        self.show(pod, request, verdicts)
        if request is None:
            self.refused.pop(pod.metadata.uid, None)
        else:
            offered = HostSet.of_rows(hosts, self._cache.hosts.size)
            unseen = tuple(names[at] for at in np.flatnonzero(hosts == 0))
            self.refused[request.uid] = Refused(request, offered, unseen, self.gains)

    def show(self, pod: Pod, request: Request | None, verdicts: Verdicts) -> None:
        """List the pod as waiting, but leave it to its scheduler to try again."""
        texts = tuple((reason.text, nodes) for reason, nodes in verdicts.counts())
        if request is None:
            self._show(pod, (), membership(pod), texts)
        else:
            self._show(pod, request.demands, request.member, texts)
        if pod.metadata.uid not in self._cache.pending:
            self._unseen_since[pod.metadata.uid] = self._cache.clock()

    @contextmanager
    def waking(self, uid: str) -> Iterator[None]:
        """One refusal earns one wake-up: the scheduler may have no node left to offer us.

        If the block raises, the pod is due again.
        """
        refused = self.refused.pop(uid, None)
        try:
            yield
        except Exception:
            if refused and uid in self.views:
                self.refused.setdefault(uid, replace(refused, gains=-1))
            raise

    def orphans(self) -> list[Pod]:
        """Pods that an earlier leader refused for reasons that ended with it."""
        return [
            pod
            for uid, pod in self._cache.pending.items()
            if uid not in self.refused
            and any(each.text in pod.status.scheduling_message for each in (HELD, UNKNOWN_NODE))
        ]

    def remove(self, uid: str) -> None:
        self.views.pop(uid, None)
        self.refused.pop(uid, None)

    def tick(self) -> None:
        long_ago = self._cache.clock() - _UNSEEN_SECONDS
        for uid in [uid for uid, since in self._unseen_since.items() if since <= long_ago]:
            del self._unseen_since[uid]
            if uid not in self._cache.pending:
                self.remove(uid)

    def _pod_changed(self, uid: str) -> None:
        pod = self._cache.pending.get(uid)
        if pod is None:
            self.remove(uid)
            return
        # kube-scheduler does not call us when its own filters leave no node, but it says why.
        said = pod.status.scheduling_message
        shown = self.views.get(uid)
        if not said or (shown and any(nodes and text in said for text, nodes in shown.reasons)):
            return
        try:
            demands = self._cache.dialects.demands(pod)
        except BadInput:
            return
        if demands:
            self._show(pod, demands, membership(pod), ((said, 0),))

    def _show(
        self,
        pod: Pod,
        demands: tuple[Demand, ...],
        member: Membership | None,
        texts: tuple[tuple[str, int], ...],
    ) -> None:
        uid = pod.metadata.uid
        spec = pod.metadata.annotations.get(TRAINING, "")
        view = pod_view(pod.key, uid, running_devices(demands), member, spec, ())
        since = self.views[uid].since if uid in self.views else self._cache.wall()
        self.views[uid] = WaitingView(view, since, texts, tuple(each.resource for each in demands))
