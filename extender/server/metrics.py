"""What the verbs count. Each call is a dictionary update; rendering happens at the scrape."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping

# A filter takes about 1 ms; a bind waits for the API server and for the node's lock.
BUCKET_SECONDS = (
    *(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0),
)


class Latencies:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKET_SECONDS) + 1)
        self.total_seconds = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.total_seconds += seconds


class Metrics:
    """Every label value must come from a small fixed set: never a name, a figure or a message."""

    def __init__(self) -> None:
        self.verbs: defaultdict[str, Latencies] = defaultdict(Latencies)
        self.calls: defaultdict[tuple[str, str], Latencies] = defaultdict(Latencies)
        self.verdicts: Counter[str] = Counter()
        # From zero, or an alert on a rate would miss the first failure.
        self.binds = Counter(bound=0, refused=0, locked=0, failed=0)
        self.memory_checks: Counter[tuple[str, bool]] = Counter()

    def observe_verb(self, verb: str, seconds: float) -> None:
        self.verbs[verb].observe(seconds)

    def observe_call(self, method: str, code: str, seconds: float) -> None:
        self.calls[method, code].observe(seconds)

    def count_verdicts(self, nodes_by_reason: Mapping[str, int]) -> None:
        for reason, nodes in nodes_by_reason.items():
            self.verdicts[reason] += nodes

    def count_bind(self, outcome: str) -> None:
        self.binds[outcome] += 1

    def count_memory(self, verdict: str, enforced: bool) -> None:
        self.memory_checks[verdict, enforced] += 1
