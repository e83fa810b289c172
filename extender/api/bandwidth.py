"""AnalyzeBandwidth: files in, the table, the charts and the findings out. Pure."""

from itertools import chain

from extender.errors import BadInput
from extender.fabric.bandwidth.files import read_profile
from extender.fabric.bandwidth.findings import findings
from extender.fabric.bandwidth.link_rules import nominal_speeds
from extender.fabric.bandwidth.profile import Link, Profile, Run
from extender.fabric.bandwidth.selection import Choices, Selection
from extender.fabric.bandwidth.table import (
    Distribution,
    Row,
    by_transport,
    distributions,
    link_table,
    transport_table,
)
from extender.units import MIB
from extender.v1 import bandwidth_pb2 as wire

# The worker shares the service's memory limit. The command reads larger profiles.
MAX_UNPACKED_BYTES = 256 * MIB
MAX_FILES = 10_000
MAX_OPERATORS = 1000
MAX_LINKS = 256


def analyze_bandwidth(request: wire.AnalyzeBandwidthRequest) -> wire.AnalyzeBandwidthResponse:
    if len(request.files) > MAX_FILES:
        raise BadInput(f"{len(request.files)} files were sent; the limit is {MAX_FILES}")
    files = [(file.name, file.content) for file in request.files]
    chosen, chip = request.selection, request.chip
    selection = Selection(chosen.step, chosen.rank, chosen.operator, chosen.group, chosen.stage)
    # Reading `content` copied it, so the request's own copy can go.
    del request, chosen
    return describe(read_profile(files, MAX_UNPACKED_BYTES), selection, chip)


def describe(profile: Profile, selection: Selection, chip: str) -> wire.AnalyzeBandwidthResponse:
    nominal = nominal_speeds(chip)
    selection = selection.checked(profile)
    transits = by_transport(chain.from_iterable(selection.operations(profile).values()))
    return wire.AnalyzeBandwidthResponse(
        sources=[
            wire.BandwidthSource(name=_text(name), format=kind) for name, kind in profile.sources
        ],
        choices=_choices(selection.choices(profile)),
        table=map(_row, transport_table(transits) if transits or not profile.runs else []),
        distributions=map(_distribution, distributions(transits)),
        findings=[
            wire.BandwidthFinding(
                kind=finding.kind,
                severity=finding.severity.name.lower(),
                message=_text(finding.message),
                ranks=finding.ranks,
                transport=finding.transport,
            )
            for finding in findings(profile, selection, nominal)
        ],
        links=[_link(link, row) for link, row in link_table(selection.links(profile))[:MAX_LINKS]],
        runs=map(_run, profile.runs),
    )


def _text(text: str) -> str:
    """A file's name need not be UTF-8, but a proto string must."""
    return text.encode(errors="replace").decode()


def _choices(choices: Choices) -> wire.BandwidthChoices:
    return wire.BandwidthChoices(
        steps=choices.steps,
        ranks=choices.ranks,
        operators=choices.operators[:MAX_OPERATORS],
        groups=choices.groups,
        stages=choices.stages,
        more_operators=max(len(choices.operators) - MAX_OPERATORS, 0),
    )


def _row(row: Row) -> wire.TransportRow:
    return wire.TransportRow(
        transport=row.transport,
        size_mb=row.size_mb,
        time_ms=row.time_ms,
        bandwidth_gb_per_s=row.gb_per_s,
        large_packet_ratio=row.large_packet_ratio,
        children=map(_row, row.children),
    )


def _distribution(distribution: Distribution) -> wire.PacketDistribution:
    points = [
        wire.PacketSize(
            label=each.label,
            size_mb=each.size_mb,
            count=each.number,
            bandwidth_gb_per_s=each.gb_per_s,
        )
        for each in distribution.points
    ]
    return wire.PacketDistribution(
        transport=distribution.transport, points=points, problem=distribution.problem
    )


def _link(link: Link, row: Row) -> wire.LinkBandwidth:
    return wire.LinkBandwidth(
        source=link.source,
        destination=link.destination,
        group=link.group,
        transport=link.transport,
        size_mb=row.size_mb,
        time_ms=row.time_ms,
        bandwidth_gb_per_s=row.gb_per_s,
    )


def _run(run: Run) -> wire.BenchmarkRun:
    return wire.BenchmarkRun(
        file=_text(run.file),
        tool=run.tool,
        test=run.test,
        rank_count=run.rank_count,
        hosts=run.hosts,
        largest_mb=run.largest.size_mb,
        algorithm_gb_per_s=run.algorithm_gb_per_s,
        bus_gb_per_s=run.bus_gb_per_s,
        average_bus_gb_per_s=run.average_bus_gb_per_s,
        failure=run.failure,
    )
