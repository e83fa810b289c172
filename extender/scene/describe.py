"""What there is to say about one rack, node, device or link."""

from collections import Counter
from collections.abc import Iterable, Sequence

from extender.cluster.views import DeviceView, SliceView
from extender.errors import BadInput
from extender.hardware.topology import short_name
from extender.scene.job import Job, Seat
from extender.scene.links import Link
from extender.scene.site import Site, granted_bytes, job_name, model_name
from extender.scene.survey import Survey
from extender.training.ranks import Axis
from extender.units import GIB, gib
from extender.v1 import scene_pb2 as pb

_TRAFFIC = {
    "tp": "Tensor parallel",
    "cp": "Context parallel",
    "ep": "Expert parallel",
    "fsdp": "FSDP",
    "dp": "Data parallel",
    "pp": "Pipeline parallel",
}
_SCOPES = {"rack": "Between racks", "node": "Between nodes", "device": "Inside a node"}
_UNKNOWN = "unknown"

Metrics = dict[str, object]


def describe(survey: Survey, job: str, target: pb.SceneTarget) -> pb.TargetDescription | None:
    """None if the scene has no such thing. Links are those of `job`."""
    match target.kind.lower():
        case "rack":
            sites = [site for site in survey.sites.values() if site.location.rack == target.id]
            return _rack(sites) if sites else None
        case "node":
            site = survey.sites.get(target.id)
            return _node(survey, site) if site else None
        case "device" | "gpu" | "npu":
            node, _, index = target.id.rpartition("/")
            site = survey.sites.get(node)
            indexes = list(map(str, site.indexes)) if site else []
            return (
                _device(survey, site, indexes.index(index)) if site and index in indexes else None
            )
        case "link":
            links = (link for link in survey.wiring(job).links if link.id == target.id)
            return next(map(_link, links), None)
    raise BadInput(f"unknown kind of target {target.kind[:80]!r}; use rack, node, device or link")


def _rack(sites: Sequence[Site]) -> pb.TargetDescription:
    place = sites[0].location
    jobs = {job_name(pod) for site in sites for pod in site.view.pods}
    metrics: Metrics = {"Nodes": f"{len(sites):,}", **_use(sites), "Jobs": f"{len(jobs):,}"}
    if place.rack:
        metrics |= {"Block": short_name(place.block), "Zone": short_name(place.zone)}
    title = short_name(place.rack) or "No rack label"
    return _description(title, _models(sites), metrics)


def _node(survey: Survey, site: Site) -> pb.TargetDescription:
    view, place = site.view, site.location
    metrics = _use([site]) | {
        "Rack": short_name(place.rack) or "no label",
        "Block": short_name(place.block),
        "Zone": short_name(place.zone),
        "Inside the node": site.bus,
        "Between nodes": site.fabric,
        "RDMA ports": f"{view.ports} usable" if view.fabric != "unknown" else "",
        "Device plugin": ", ".join(sorted({device.dialect for device in view.devices})),
    }
    description = _description(view.name, _models([site]), metrics)
    description.warnings.extend([*site.problems, *(problem.text for problem in view.problems)])
    description.warnings.extend(view.notes)
    for pod, positions in site.holdings.values():
        share = f"{len(positions)} device{'s' * (len(positions) != 1)}"
        if len(positions) == 1:
            device = view.devices[positions[0]]
            sizes = (_share(device, each) for each in device.slices if each.pod == pod.key)
            share = f"{device.kind} {site.indexes[positions[0]]}: {'; '.join(sizes)}"
        first = survey.jobs[job_name(pod)].first_rank(pod)
        if first is not None:
            last = first + pod.devices - 1
            share += f", rank {first}" if first == last else f", ranks {first} to {last}"
        description.holders.add(pod=pod.key, job=job_name(pod), share=share)
    return description


def _device(survey: Survey, site: Site, position: int) -> pb.TargetDescription:
    device = site.view.devices[position]
    used = gib(survey.node(site.view.name).devices[position].used_gib * GIB)
    health = "unhealthy" if not device.healthy else "cordoned" if device.cordoned else "healthy"
    metrics: Metrics = {
        "Health": health,
        "Memory": f"{used} of {gib(device.usable_bytes)}" if device.usable_bytes else _UNKNOWN,
        "NUMA node": device.numa if device.numa >= 0 else _UNKNOWN,
        "Slices": f"{device.used_slots} of {device.slots}" if device.slots > 1 else "",
    }
    seats = [
        (survey.jobs[job_name(site.holdings[pod].pod)], seats[position])
        for pod, seats in survey.seats(site).items()
        if position in seats
    ]
    # Several jobs on one device have no one rank and no one peak.
    if len(seats) == 1:
        metrics |= _ranks(*seats[0])
    metrics["ID"] = device.id

    description = _description(
        f"{device.kind} {site.indexes[position]}", model_name(device), metrics
    )
    description.usable_bytes = device.usable_bytes
    description.warnings.extend(filter(None, [device.fault, *site.problems]))
    if not all(share.certain for share in device.slices):
        description.warnings.append(
            "the kubelet chose the devices, so which pod holds this one is a guess; "
            "the node agent reports it"
        )
    for name, size in seats[0][1].stage.terms.items() if len(seats) == 1 else ():
        description.memory_terms.add(name=name, bytes=size)
    for share in device.slices:
        holding = site.holdings.get(share.pod)
        job = job_name(holding.pod) if holding else ""
        description.holders.add(pod=share.pod, job=job, share=_share(device, share))
    return description


def _ranks(job: Job, seat: Seat) -> Metrics:
    rank, ranks = seat.rank, job.ranks
    if rank is None:
        return {"Rank": _UNKNOWN}

    def place(axis: Axis) -> str:
        return f"{ranks.coordinate(axis, rank)} of {ranks.degree(axis)}"

    return {
        "Rank": f"{rank} of {ranks.world}",
        "Stage": place(Axis.PP),
        "Tensor rank": place(Axis.TP) if Axis.TP in ranks.axes else "",
        "Context rank": place(Axis.CP) if Axis.CP in ranks.axes else "",
        "Expert lane": place(Axis.EP),
        "FSDP rank": place(Axis.SHARD),
    }


def _share(device: DeviceView, share: SliceView) -> str:
    size = granted_bytes(device, share)
    if device.slots <= 1 or (size and size == device.usable_bytes):
        return "the whole device"
    parts = (
        gib(size) if share.memory_mib else "a time slice",
        f"{share.cores} of {device.cores} cores" if share.cores else "",
        f"slice {share.vid}" if share.vid >= 0 else "",
    )
    return ", ".join(filter(None, parts))


def _link(link: Link) -> pb.TargetDescription:
    metrics: Metrics = {
        "Joins": " and ".join(map(short_name, dict.fromkeys(link.ends))),
        "Transport": link.transport,
        "Estimate per step": f"{link.bytes_per_step / 1e9:,.1f} GB",
    }
    return _description(_TRAFFIC[link.traffic], _SCOPES[link.scope], metrics)


def _use(sites: Sequence[Site]) -> Metrics:
    devices = [device for site in sites for device in site.view.devices]
    return {
        "Devices in use": f"{sum(site.in_use for site in sites):,} of {len(devices):,}",
        "Unhealthy": sum(not device.healthy for device in devices) or "",
        "Cordoned": sum(device.cordoned for device in devices) or "",
    }


def _models(sites: Iterable[Site]) -> str:
    models = Counter(model_name(device) for site in sites for device in site.view.devices)
    return ", ".join(f"{count:,} x {model}" for model, count in models.most_common())


def _description(title: str, subtitle: str, metrics: Metrics) -> pb.TargetDescription:
    """A metric with an empty value does not apply, and is left out."""
    description = pb.TargetDescription(title=title, subtitle=subtitle)
    for label, value in metrics.items():
        if value != "":
            description.metrics.add(label=label, value=str(value))
    return description
