"""Are these nodes interchangeable? Asked of a pool, and of the nodes chosen for one job.

The rules and thresholds are those of AWS ParallelCluster's instance type validators, widened to
every maker. Checks are independent, and a member whose value is unknown is left out of a check.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from extender.hardware.device import Record
from extender.scheduling.pools_member import Accelerators, Member
from extender.scheduling.pools_settings import DeclaredPool

Severity = Literal["error", "warning"]

# Sizes differ enough to report only when they pass both.
MEMORY_GAP_MIB = 4096
MEMORY_GAP_PERCENT = 20

# A message may become an event, so it names only so many; `values` has them all.
_NAMED = 20


class Finding(Record):
    check: str
    severity: Severity
    message: str
    values: tuple[str, ...]
    pool: str = ""


Members = Sequence[Member]
Findings = Iterator[Finding]


def check_pool(name: str, members: Members, declared: DeclaredPool) -> list[Finding]:
    """Errors first."""
    findings = [
        *check_cpu(members, declared.multithreading),
        *check_accelerators(members),
        *check_models(members),
        *check_fabric(members, declared.fabric),
        *check_network_cards(members),
        *check_placement_group(members, declared),
        *check_strategy(members, declared),
        *check_memory(members, declared.memory_scheduling),
    ]
    findings.sort(key=lambda finding: finding.severity != "error")
    return [replace(finding, pool=name) for finding in findings]


def job_warnings(job: str, members: Members, uses_fabric: bool) -> list[Finding]:
    """What will slow a job on these nodes, each given once. Placement has ruled out the worse."""
    if len(members) < 2:
        return []
    findings = [
        *check_cpu(members, multithreading=True),
        *check_fabric(members, uses_fabric),
        *check_network_cards(members),
        *check_spot(members),
        *_equal("zone", "zones", members, lambda member: member.zone or None),
        *_equal(
            "placement-groups",
            "placement groups",
            members,
            lambda member: member.placement_group or None,
        ),
    ]
    return [replace(finding, severity="warning", pool=job) for finding in findings]


def check_cpu(members: Members, multithreading: bool) -> Findings:
    if multithreading:
        return _equal("vcpu-count", "vCPU counts", members, lambda member: member.vcpus)
    return _equal("core-count", "core counts", members, lambda member: member.cores)


def check_accelerators(members: Members) -> Findings:
    yield from _check_family("gpu", "GPU", members, lambda member: member.gpus)
    yield from _check_family("accelerator", "accelerator", members, lambda member: member.others)


def check_models(members: Members) -> Findings:
    yield from _equal(
        "device-model", "device models", members, lambda member: member.model or None, "warning"
    )
    yield from _spread("device-memory", "device", (member.device_memory_mib for member in members))


def check_fabric(members: Members, wanted: bool | None) -> Findings:
    having = sorted(member.name for member in members if member.fabric)
    lacking = sorted(member.name for member in members if not member.fabric)
    if wanted and lacking:
        message = f"a fast fabric is needed, but is missing on {_listed(lacking)}"
        yield Finding("fabric-missing", "error", message, tuple(lacking))
    elif wanted is None and having and lacking:
        message = f"some nodes have a fast fabric, but it is missing on {_listed(lacking)}"
        yield Finding("fabric-mixed", "warning", message, tuple(lacking))
    # A fabric does not cross zones, so there it would be of no use.
    elif wanted is False and having and len({member.zone for member in members} - {""}) <= 1:
        message = f"traffic will go over TCP, leaving the fast fabric unused on {_listed(having)}"
        yield Finding("fabric-unused", "warning", message, tuple(having))


def check_network_cards(members: Members) -> Findings:
    counts = {member.network_cards for member in members if member.network_cards is not None}
    if len(counts) > 1:
        least, most = min(counts), max(counts)
        short = sorted(member.name for member in members if member.network_cards == least)
        message = (
            f"network card counts range from {least} to {most}; "
            f"the minimum, {least} on {_listed(short)}, applies to all"
        )
        yield Finding("network-cards", "warning", message, (str(least), str(most)))


def check_placement_group(members: Members, declared: DeclaredPool) -> Findings:
    types = sorted({member.instance_type for member in members} - {""})
    if declared.placement_group and len(types) > 1:
        owner = f"queue {declared.queue}" if declared.queue else "the pool"
        message = (
            f"{owner} has a placement group with several instance types ({_listed(types)}), "
            "so capacity may run short"
        )
        yield Finding("placement-group", "warning", message, tuple(types))


def check_strategy(members: Members, declared: DeclaredPool) -> Findings:
    strategy = declared.strategy
    types = {declared.capacity_type or member.capacity_type for member in members}
    types.add(declared.capacity_type or "")
    if strategy and strategy != "lowest-price" and "on-demand" in types:
        message = f"on-demand capacity takes only the strategy lowest-price, not {strategy}"
        yield Finding("on-demand-strategy", "error", message, (strategy, "lowest-price"))
    if strategy and "capacity-block" in types:
        message = f"a capacity block takes no strategy, but {strategy} is set"
        yield Finding("capacity-block-strategy", "error", message, (strategy,))


def check_spot(members: Members) -> Findings:
    spot = sorted(member.name for member in members if member.capacity_type == "spot")
    if spot and {member.capacity_type for member in members} - {"spot", ""}:
        message = (
            f"spot capacity on {_listed(spot)} can be taken away, stopping the other nodes too"
        )
        yield Finding("spot-mixed", "warning", message, tuple(spot))


def check_memory(members: Members, memory_scheduling: bool) -> Findings:
    if memory_scheduling:
        yield from _spread("host-memory", "host", (member.memory_mib for member in members))


def _check_family(
    check: str, noun: str, members: Members, read: Callable[[Member], Accelerators | None]
) -> Findings:
    def count(member: Member) -> int | None:
        return None if (found := read(member)) is None else found.count

    def maker(member: Member) -> str | None:
        found = read(member)
        return None if found is None else (found.maker or None) if found.count else "none"

    yield from _equal(f"{check}-count", f"{noun} counts", members, count)
    yield from _equal(f"{check}-maker", f"{noun} makers", members, maker)


def _equal(
    check: str,
    plural: str,
    members: Members,
    read: Callable[[Member], int | str | None],
    severity: Severity = "error",
) -> Findings:
    names_by_value = defaultdict(list)
    for member in members:
        if (value := read(member)) is not None:
            names_by_value[value].append(member.name)
    if len(names_by_value) > 1:
        values = sorted(names_by_value)
        parts = [f"{value} on {_listed(sorted(names_by_value[value]), 3)}" for value in values]
        message = f"{plural} differ: {_listed(parts, separator='; ')}"
        yield Finding(check, severity, message, tuple(map(str, values)))


def _spread(check: str, whose: str, sizes_mib: Iterable[int | None]) -> Findings:
    known = [size for size in sizes_mib if size]
    least, most = min(known, default=0), max(known, default=0)
    gap = most - least
    if gap > MEMORY_GAP_MIB and gap * 100 > least * MEMORY_GAP_PERCENT:
        message = (
            f"{whose} memory ranges from {least} to {most} MiB; "
            f"identical workers can use only {least} MiB"
        )
        yield Finding(check, "warning", message, (str(least), str(most)))


def _listed(items: Sequence[str], limit: int = _NAMED, separator: str = ",") -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + more
