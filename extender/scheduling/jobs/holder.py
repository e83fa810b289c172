"""What is kept of a job while kube-scheduler is placing it."""

import math
from collections import deque
from dataclasses import dataclass, field

from extender.scheduling.jobs.job import Job
from extender.scheduling.jobs.tenure import Tenure

# Ranks that stay missing are looked for this often, in case the last look failed.
_LOOK_AGAIN_SECONDS = 60.0


@dataclass
class Holder:
    job: Job
    tenure: Tenure
    binding: dict[str, int] = field(default_factory=dict)
    """The ranks of the pods whose binds are under way, by uid."""
    victims: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """By host row, the pods whose eviction its places wait for."""
    hopeless: deque[int] = field(default_factory=lambda: deque(maxlen=2))
    """Digests of the latest sets of victims that would not have been enough."""
    verified: tuple[int, int] = (-1, -1)
    """The cache's generation and `Holds.changes`, when every place was last found sound."""
    planned_at: int = -1
    """`Holds.changes`, when its plan was made."""
    turned_away: bool = False
    """Whether any of its pods has been refused since then."""
    seen: bool = False
    """Whether the watch has shown any of its pods."""
    only_launcher: bool = False
    """Its workers are known by their template alone, so their absence does not end it."""
    distrusted: bool = False
    """Its namespace has wasted holds, so it gets none until all its pods exist."""
    census: tuple[int, int] = (-1, -1)
    """How many pods were bound and how many waited, when ranks were last found missing."""
    looked_at: float = -math.inf

    @property
    def key(self) -> str:
        return self.job.member.key

    @property
    def namespace(self) -> str:
        return self.job.member.name.partition("/")[0]

    @property
    def resting(self) -> bool:
        """Its plan steers its own pods, and refuses nobody else."""
        return self.distrusted or self.tenure.resting

    def due_a_look(self, census: tuple[int, int], now: float) -> bool:
        """Whether to ask if the missing ranks have finished. Not while pods are still coming."""
        if census != self.census:
            self.census, self.looked_at = census, -math.inf
            return False
        if due := now - self.looked_at >= _LOOK_AGAIN_SECONDS:
            self.looked_at = now
        return due
