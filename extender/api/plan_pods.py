"""Pods that stand for a job that has not been submitted, so that it can be placed on paper."""

from math import gcd

from msgspec.structs import replace

from extender.api.plan_input import DeviceType, Job
from extender.objects.meta import Meta
from extender.objects.pod import Container, Pod, PodSpec, Resources
from extender.workloads.membership import Membership
from extender.workloads.training import TRAINING

# Unlike any real job's, so that a job of the same name that is running now is not mistaken for it.
_KEY = "on paper"

StandIns = list[tuple[Pod, Membership]]


def stand_ins(job: Job, device: DeviceType) -> StandIns:
    """One entry for each pod that holds devices, or one for all where they are alike."""
    workload = job.workload
    if workload is None or not job.devices_per_pod:
        devices = job.spec.devices or 1
        per_pod = gcd(devices, device.per_node)
        container = Container(resources=Resources(limits={device.resource: per_pod}))
        meta = Meta(uid=_KEY, annotations={TRAINING: job.spec.as_yaml()})
        member = Membership(_KEY, job.spec.model.name, "", rank=0, pods=devices // per_pod)
        return [(Pod(meta, PodSpec(containers=(container,))), member)]
    templates = [each for each in workload.templates if each.holds_devices]
    entries = []
    for template in templates:
        sample = workload.pod(template)
        # A pod from a listing of the cluster is planned afresh.
        sample = replace(sample, spec=replace(sample.spec, node_name=""))
        for position in range(template.pods if len(templates) > 1 else 1):
            member = workload.member(workload.pod(template, position)) or Membership(
                _KEY, workload.name, workload.kind
            )
            entries.append((sample, replace(member, key=_KEY, pods=max(job.pods, 1))))
    return entries
