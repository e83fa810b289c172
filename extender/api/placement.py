"""Where a job's ranks go, as the API reports it."""

from collections.abc import Sequence

from extender.api.replica import Replica
from extender.scheduling.pools import job_warnings
from extender.scheduling.pools_member import read_member


def pool_warnings(replica: Replica, nodes: Sequence[str], uses_fabric: bool) -> list[str]:
    """What will slow a job on these nodes."""
    views = [view for name in nodes if (view := replica.nodes.get(name))]
    members = [read_member(view, replica.settings.pools) for view in views]
    return [finding.message for finding in job_warnings("", members, uses_fabric)]
