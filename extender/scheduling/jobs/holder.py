"""What is kept of a job while kube-scheduler is placing it."""

from collections import deque
from dataclasses import dataclass, field

from extender.scheduling.jobs.job import Job
from extender.scheduling.jobs.tenure import Tenure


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

    @property
    def key(self) -> str:
        return self.job.member.key
