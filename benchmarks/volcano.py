"""Seconds for the real Volcano to bind a gang, with us and with an extender that does nothing."""

import asyncio
import secrets
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig import fleets
from benchmarks.rig.figures import at_most
from benchmarks.rig.peers import start_do_nothing
from extender.kube.watch import Watch
from extender.objects.pod import Pod
from extender.sandbox.manifests import eventually
from extender.sandbox.processes import Process
from extender.sandbox.sandbox import Sandbox, open_sandbox
from extender.sandbox.volcano import (
    FOLDER_VARIABLE,
    JOBS,
    POD_GROUPS,
    Volcano,
    define_kinds,
    volcano_job,
)

PLUGIN = Path(__file__).parents[1] / "deploy" / "helm" / "files" / "volcano-plugin.yaml"
PODS = "/api/v1/namespaces/default/pods"
LIMITS = {"nvidia.com/gpu": 8, "cpu": 64, "memory": "512Gi"}
SPEC = {
    "model": "llama-3.1-70b",
    "framework": "megatron",
    "seqLen": 8192,
    "recompute": "selective",
    "parallelism": {"tp": 8, "pp": 8, "zero": 1},
}
CASES = {"small": (64, 250, 5), "large": (512, 1000, 1)}  # pods, nodes, repeats
TARGET = 1.25
# Half of the shipped timeout, so that a call that comes near it fails and is counted.
TIMEOUT = "500ms"
# A short period keeps the wait for the next cycle out of the figure.
PERIOD = "--schedule-period=100ms"
LONGEST_RUN_SECONDS = 1200


@dataclass(frozen=True)
class Side:
    url: str
    process: Process
    verbs: tuple[str, ...]
    percentage: int


class Gang:
    """When each pod was first seen, and first seen bound."""

    def __init__(self) -> None:
        self.made_at: dict[str, float] = {}
        self.bound_at: dict[str, float] = {}
        self.racks: set[str] = set()

    def put(self, pod: Pod) -> None:
        self.made_at.setdefault(pod.metadata.uid, time.perf_counter())
        if pod.spec.node_name:
            self.bound_at.setdefault(pod.metadata.uid, time.perf_counter())
            self.racks.add(pod.spec.node_name.rpartition("-")[0])

    def delete(self, _: Pod) -> None:
        pass

    def relisted(self, _: set[str]) -> None:
        pass


async def _run(sandbox: Sandbox, volcano: Volcano, name: str, side: Side, pods: int) -> float:
    """The clock runs from the creation of the last pod to the last bind."""
    plugin = yaml.safe_load(PLUGIN.read_text())
    plugin["arguments"] = {
        "extender.urlPrefix": side.url,
        "extender.httpTimeout": TIMEOUT,
        **{f"extender.{verb}Verb": verb for verb in side.verbs},
    }
    scheduler = await volcano.start_scheduler(
        plugin, PERIOD, f"--percentage-nodes-to-find={side.percentage}"
    )
    controllers = await volcano.start_controllers()
    await volcano.ready()
    scheduler.log.write_text("")
    gang = Gang()
    watching = asyncio.create_task(Watch(sandbox.api, PODS, Pod, gang).run())
    await sandbox.create(volcano_job(f"gang-{secrets.token_hex(2)}", pods, LIMITS, training=SPEC))
    await eventually(lambda: len(gang.made_at) == pods, "the pods to be made", 180)
    before = side.process.cpu_seconds, scheduler.cpu_seconds
    await eventually(lambda: len(gang.bound_at) == pods, "the binds", LONGEST_RUN_SECONDS)
    seconds = max(gang.bound_at.values()) - max(gang.made_at.values())
    click.echo(
        f"  {name}: {seconds:.1f} s, on {len(gang.racks)} racks; CPU seconds: extender "
        f"{side.process.cpu_seconds - before[0]:.1f}, Volcano "
        f"{scheduler.cpu_seconds - before[1]:.1f}; calls that failed or took {TIMEOUT}: "
        f"{scheduler.log.read_text().count(' failed with error ')}"
    )
    watching.cancel()
    scheduler.kill()
    controllers.kill()
    for path in (JOBS, POD_GROUPS, PODS):
        await sandbox.delete(path)
    return seconds


def _slowest_calls(metrics: str) -> str:
    buckets: dict[str, dict[float, float]] = {}
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            if sample.name == "xpu_extender_verb_duration_seconds_bucket":
                counts = buckets.setdefault(sample.labels["verb"], {})
                counts[float(sample.labels["le"])] = sample.value
    # The buckets are cumulative, so the first with the highest count holds the slowest call.
    tops = {verb: max(counts.items(), key=lambda at: at[1]) for verb, counts in buckets.items()}
    return ", ".join(
        f"{calls:,.0f} {verb} within {1000 * seconds:g} ms"
        for verb, (seconds, calls) in tops.items()
    )


async def _compare(folder: Path, pods: int, nodes: int, repeats: int, percentage: int) -> None:
    async with open_sandbox(kubelets=False) as sandbox:
        plane, volcano = sandbox.control_plane, Volcano(sandbox, folder)
        await define_kinds(sandbox)
        await sandbox.create(*fleets.fleet([fleets.STOCK_H100], range(nodes), half_full=False))
        address, token = plane.ports.address(), secrets.token_hex(20)
        (plane.folder / "token").write_text(token)
        await sandbox.extender.start(
            f"--volcano-listen={address}", f"--volcano-token-file={plane.folder / 'token'}"
        )
        peer = await start_do_nothing(plane)
        verbs = ("predicate", "prioritize")
        sides = {
            "ours": Side(
                f"http://volcano:{token}@{address}/volcano",
                sandbox.extender.process,
                (*verbs, "jobEnqueueable"),
                percentage,
            ),
            "do-nothing": Side(f"http://{peer.address}/volcano", peer.process, verbs, percentage),
        }
        runs: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(repeats):
            for name, side in sides.items():
                runs[name].append(await _run(sandbox, volcano, name, side, pods))
        ours, theirs = (statistics.median(each) for each in runs.values())
        click.echo(
            f"  medians {ours:.1f} and {theirs:.1f} s; ratio {at_most(ours / theirs, TARGET)}"
        )
        click.echo(f"  our handlers: {_slowest_calls(await sandbox.extender.metrics())}")


@click.command(help=__doc__)
@click.option(
    "--volcano",
    "folder",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    envvar=FOLDER_VARIABLE,
    help=f"The folder with Volcano's two programs. Default: ${FOLDER_VARIABLE}.",
)
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)), default=list(CASES))
@click.option("--repeats", type=click.IntRange(1), help="Default: 5 small, 1 large.")
@click.option("--sampled", is_flag=True, help="Let Volcano stop its search early, as by default.")
def main(folder: Path | None, cases: Sequence[str], repeats: int | None, sampled: bool) -> None:
    if folder is None:
        click.echo(f"Skipped: set {FOLDER_VARIABLE} to the folder with Volcano's programs.")
        return
    for case in cases:
        pods, nodes, usual = CASES[case]
        click.echo(f"A gang of {pods} pods on {nodes:,} nodes")
        asyncio.run(_compare(folder, pods, nodes, repeats or usual, 0 if sampled else 100))


if __name__ == "__main__":
    main()
