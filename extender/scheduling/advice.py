"""Which node a pod should get, and room set aside there until its bind arrives.

kube-scheduler spends milliseconds on each of our replies. What the next call will need is worked
out in that time, by `follow_up`; if nobody calls it, the work is done when it is needed.
"""

from dataclasses import dataclass

import numpy as np

from extender.cluster.cache import Cache
from extender.cluster.ledger import ADVICE
from extender.cluster.tables import Array
from extender.objects.pod import Pod
from extender.scheduling.choose import choose, recommendation
from extender.scheduling.packing import Packing
from extender.scheduling.request import Request
from extender.scheduling.score import Ranking, rank

# The bind follows within milliseconds, unless kube-scheduler is waiting for volumes.
ADVICE_SECONDS = 5.0
# Prioritize follows filter sooner than this.
_FRESH_SECONDS = 0.5


@dataclass(slots=True)
class _Turn:
    """A pod on its way from filter to prioritize, and the nodes that it passed."""

    request: Request
    hosts: Array
    at: float
    ranking: Ranking | None = None
    generation: int = 0


class Adviser:
    def __init__(self, cache: Cache, packing: Packing) -> None:
        self._cache = cache
        self._packing = packing
        self._turn: _Turn | None = None
        self._unbooked: tuple[Request, str] | None = None

    def narrow(self, request: Request, hosts: Array, limit: int) -> Array | None:
        """Note the nodes that passed filter. Gives the positions of the best `limit`, if fewer."""
        turn = self._turn = _Turn(request, hosts, self._cache.clock())
        if len(hosts) == 1:
            # Prioritize is not called for a single node.
            self._turn = None
            self._advise(request, hosts[0])
        if not 0 < limit < len(hosts):
            return None
        ranking = self._rank(turn)
        kept = ranking.first(limit)
        turn.hosts, turn.ranking = hosts.take(kept), ranking.of(kept)
        return kept

    def expected(self, pod: Pod) -> Request | None:
        """The pod as filter has just read it."""
        return self._turn.request if self._turn and self._turn.request.pod == pod else None

    def scores(self, request: Request, hosts: Array) -> Array:
        turn, self._turn = self._turn, None
        if turn is None or not self._still_holds(turn, request, hosts):
            turn = _Turn(request, hosts, self._cache.clock())
        ranking = turn.ranking or self._rank(turn)
        return ranking.tier_scores() if request.pod.spec.states_preferences else ranking.scores()

    def follow_up(self) -> None:
        if self._turn and self._turn.ranking is None:
            self._rank(self._turn)
        self._book()

    def withdraw(self, uid: str) -> None:
        """Take back what was set aside for a pod, which is being bound or filtered again."""
        if self._turn and self._turn.request.uid == uid:
            self._turn = None
        self._unbook(uid)

    def _still_holds(self, turn: _Turn, request: Request, hosts: Array) -> bool:
        """Binds change other nodes all the time. Only a change to the best one matters."""
        if turn.request is not request or not np.array_equal(turn.hosts, hosts):
            return False
        if turn.ranking is None:
            return True
        best = self._cache.hosts.name[hosts[turn.ranking.best]]
        fresh = self._cache.clock() - turn.at < _FRESH_SECONDS
        return fresh and best not in self._cache.changed_since(turn.generation)

    def _rank(self, turn: _Turn) -> Ranking:
        request = turn.request
        self._unbook(request.uid)
        ranking = turn.ranking = rank(self._cache, self._packing, request, turn.hosts)
        turn.generation = self._cache.generation
        # With preferences, the pod's own wishes decide among the good nodes.
        if ranking.has_room and not request.pod.spec.states_preferences:
            self._advise(request, turn.hosts[ranking.best])
        return ranking

    def _advise(self, request: Request, host: int) -> None:
        self._book()
        self._unbooked = request, self._cache.hosts.name[host]

    def _unbook(self, uid: str) -> None:
        """Leaves the ledger with all the advice but this pod's."""
        if self._unbooked and self._unbooked[0].uid == uid:
            self._unbooked = None
        self._book()
        self._cache.ledger.drop(uid)

    def _book(self) -> None:
        if self._unbooked is None:
            return
        cache, (request, name), self._unbooked = self._cache, self._unbooked, None
        cache.settle()
        host = cache.host(name)
        seats = host and choose(cache, self._packing, request, host, ADVICE)
        if host and seats and not cache.tenant(request.uid):
            claim = recommendation(cache, request, host, seats)
            cache.ledger.put(request.uid, claim, ADVICE_SECONDS)
