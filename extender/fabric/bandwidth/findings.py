"""Everything that the analysis concludes, worst first."""

from collections.abc import Mapping

from extender.fabric.bandwidth.finding import Finding, Severity
from extender.fabric.bandwidth.link_rules import link_findings
from extender.fabric.bandwidth.peers import compare_runs
from extender.fabric.bandwidth.profile import WHOLE_JOB, Profile
from extender.fabric.bandwidth.rank_rules import rank_findings
from extender.fabric.bandwidth.selection import Selection

MAX_NOTES = 20


def findings(profile: Profile, selection: Selection, nominal: Mapping[str, float]) -> list[Finding]:
    operations = selection.across_ranks().operations(profile)
    operations.pop(WHOLE_JOB, None)
    phases = {
        rank: [each for each in steps if selection.step in ("", each.step)]
        for rank, steps in sorted(profile.phases.items())
    }
    found = [
        *_run_findings(profile),
        *link_findings(operations, phases, nominal),
        *rank_findings(operations, phases),
        *(Finding("input", Severity.INFO, note) for note in profile.notes[:MAX_NOTES]),
    ]
    return sorted(found, key=lambda finding: finding.severity)


def _run_findings(profile: Profile) -> list[Finding]:
    failed = [
        Finding("failed-run", Severity.ERROR, f"{run.file}: the run failed: {run.failure}")
        for run in profile.runs
        if run.failure
    ]
    hosts = {host: host for run in profile.runs for host in run.hosts}
    slow = [
        Finding(
            "slow-host",
            Severity.WARNING,
            f"{each.node} reaches {each.gb_per_s:.1f} GB/s at best ({each.transport}), "
            f"where its peers reach {each.peers_gb_per_s:.1f}",
            transport="NCCL",
        )
        for each in compare_runs(profile.runs, hosts)
        if each.slow
    ]
    return failed + slow
