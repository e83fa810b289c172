"""Whether a job could ever run on the kinds of node that the cluster has."""

from typing import NamedTuple

import numpy as np

from extender.cluster.tables import Array
from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.scheduling import reasons
from extender.scheduling.reasons import Verdicts
from extender.scheduling.request import Request, read_request
from extender.scheduling.scheduler import Scheduler
from extender.scheduling.volcano.nodes import Offers, verdicts_for
from extender.workloads.membership import Membership

# Neither time nor a repair changes these. Under any other, the job may queue and wait.
_LASTING = frozenset(("memory", "too_small", "too_few_devices", "unsupported", "unassigned"))


class Hopeless(NamedTuple):
    request: Request | None
    """None if the pod cannot be read."""
    hosts: Array
    verdicts: Verdicts
    """For `hosts`."""

    @property
    def text(self) -> str:
        counts = self.verdicts.counts()
        if self.request is None:
            return counts[0][0].text
        return "; ".join(f"{nodes} node(s): {reason.text}" for reason, nodes in counts)


def hopeless(
    scheduler: Scheduler, offers: Offers, pod: Pod, member: Membership | None
) -> Hopeless | None:
    """None unless we are sure: a job that is kept out makes no pods for an autoscaler to see."""
    cache, settings = scheduler.cache, scheduler.settings
    try:
        request = read_request(pod, cache.dialects, settings, member, worst_stage=True)
    except BadInput as error:
        verdicts = Verdicts.passing(1)
        verdicts.refuse(0, reasons.bad_request(str(error)))
        return Hopeless(None, np.zeros(1, np.intp), verdicts)
    if not (request.check and request.check.enforced) or settings.dialects.volcano.scales_from_zero:
        return None
    verdicts = verdicts_for(cache, settings.dialects.volcano, request)
    labels = np.array([reasons.FITS] + [reason.label for reason in verdicts.reasons.values])
    hosts = np.flatnonzero(offers.likely(pod) & (labels != "no_devices").take(verdicts.codes))
    there = Verdicts(verdicts.codes.take(hosts), verdicts.reasons)
    if len(hosts) and _LASTING.issuperset(labels[np.unique(there.codes)].tolist()):
        return Hopeless(request, hosts, there)
    return None
