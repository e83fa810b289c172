"""How long a job may hold places that it is not using."""

import math
from collections.abc import Callable

# What each newly bound rank adds. Controllers create pods far faster than one a second.
SECONDS_PER_RANK = 1.0
# A job that ran out of time holds nothing for this many times `hold_seconds`.
REST_FACTOR = 4
# What a namespace may waste, in terms, before its jobs must show all their pods. One job that
# stalls, or a few that are deleted as they start, stay below it.
_FORGIVEN_TERMS = 1.5


class Tenure:
    """A term of `hold_seconds`, which only progress prolongs. A rest follows one that runs out."""

    def __init__(self, clock: Callable[[], float], hold_seconds: float) -> None:
        self._clock = clock
        self._hold_seconds = hold_seconds
        self._ends_at = -math.inf
        self._most_ranks = 0
        self._began_at: float | None = None

    @property
    def over(self) -> bool:
        """Neither a term nor a rest is running."""
        return self.seconds_left <= 0

    @property
    def resting(self) -> bool:
        return 0 <= self._clock() - self._ends_at < REST_FACTOR * self._hold_seconds

    @property
    def seconds_left(self) -> float:
        """Of the term, or of the rest."""
        return self._ends_at - self._clock() + self.resting * REST_FACTOR * self._hold_seconds

    def begin(self, bound_ranks: int) -> None:
        """Changes nothing during a term or a rest, so planning again buys no time."""
        if self.over:
            self._began_at = self._clock()
            self._ends_at, self._most_ranks = self._began_at + self._hold_seconds, bound_ranks

    def progress(self, bound_ranks: int) -> None:
        """A rank whose bind fails and is tried again counts once."""
        now = self._clock()
        if bound_ranks > self._most_ranks and now < self._ends_at:
            earned = (bound_ranks - self._most_ranks) * SECONDS_PER_RANK
            self._ends_at = min(self._ends_at + earned, now + self._hold_seconds)
            self._most_ranks = bound_ranks

    def end(self) -> None:
        """The places were all taken, or given up in good time."""
        if not self.resting:
            self._ends_at, self._began_at = -math.inf, None

    def write_off(self) -> float:
        """The seconds of a term that came to nothing. Each term is counted once."""
        began_at, self._began_at = self._began_at, None
        return 0.0 if began_at is None else min(self._clock(), self._ends_at) - began_at


class Waste:
    """By namespace, the time for which jobs held places and then did not take them all.

    A term limits one job. This limits a series of them, each of which shows only one pod.
    """

    def __init__(self, clock: Callable[[], float], hold_seconds: float) -> None:
        self._clock = clock
        self._forgiven = _FORGIVEN_TERMS * hold_seconds * REST_FACTOR
        self._rests_until: dict[str, float] = {}

    def add(self, namespace: str, seconds: float) -> None:
        now = self._clock()
        self._rests_until = {key: at for key, at in self._rests_until.items() if at > now}
        until = self._rests_until.get(namespace, now) + seconds * REST_FACTOR
        self._rests_until[namespace] = min(until, now + 2 * self._forgiven)

    def excessive(self, namespace: str) -> bool:
        return self._rests_until.get(namespace, -math.inf) > self._clock() + self._forgiven
