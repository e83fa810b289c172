"""What the analysis costs: `plan` from a cold start, and a filter whose spec was never seen."""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click

from benchmarks.rig import fleets
from benchmarks.rig.figures import at_most
from benchmarks.verbs import Bench
from extender.sandbox.nodes import Manifest
from extender.sandbox.pods import pod
from extender.sandbox.sandbox import open_sandbox

EXAMPLES = Path(__file__).parents[1] / "examples"
PLANS = {
    "a spec that exceeds, with the search": "jobs/llama-70b.yaml --device h100-80gb",
    "an Indexed Job that fits": "jobs/indexed-job.yaml --device h100-80gb",
    "Megatron flags of a MoE that exceeds": "jobs/megatron-pytorchjob.yaml --device a100-40gb",
}
# By the number of stages, since each is analysed.
SPECS = {
    "FSDP, 1 stage": "model: llama-3.1-8b\nframework: torchtitan\nparallelism: {dp: 8}",
    "Megatron, 4 stages": "model: llama-3.1-70b\nparallelism: {tp: 8, pp: 4, dp: 8, zero: 1}",
    "MoE, 16 stages": "model: deepseek-v3\nrecompute: full\n"
    "parallelism: {pp: 16, ep: 64, dp: 128, zero: 1}",
}


def _cold_start(rounds: int) -> None:
    plan = [sys.executable, "-m", "extender", "plan"]
    commands = {"import numpy": [sys.executable, "-c", "import numpy"]}
    commands |= {case: [*plan, *arguments.split()] for case, arguments in PLANS.items()}
    seconds: dict[str, list[float]] = {case: [] for case in commands}
    with tempfile.TemporaryDirectory() as bytecode:
        # An installed package has its bytecode. Both sides write theirs in a first, untimed round.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        for _, (case, command) in itertools.product(range(rounds + 1), commands.items()):
            start = time.perf_counter()
            ended = subprocess.run(command, env=environment, cwd=EXAMPLES, capture_output=True)
            seconds[case].append(time.perf_counter() - start)
            if ended.stderr:
                raise click.ClickException(f"{case}: {ended.stderr.decode()}")
    floor = median(seconds.pop("import numpy")[1:])
    click.echo(f"plan from a cold start, against `import numpy` at {1000 * floor:.0f} ms")
    for case, times in seconds.items():
        taken = median(times[1:])
        click.echo(f"  {case}: {1000 * taken:.0f} ms, ratio {at_most(taken / floor, 3)}")


def _each_spec_twice(spec: str):
    """Makes pods of which every other one has a sequence length that no pod has had before."""
    made = itertools.count()

    def make(name: str, _: random.Random) -> Manifest:
        text = f"{spec}\nseqLen: {2048 + next(made) // 2}\n"
        return pod(name, {"nvidia.com/gpu": 8}, training=text)

    return make


async def _new_specs(nodes: int, rounds: int) -> None:
    async with open_sandbox(kubelets=False) as sandbox:
        bench = Bench(sandbox, fleets.HAMI_RACKS, seed=0)
        await bench.grow(nodes)
        click.echo(f"Filter over HTTP at {nodes:,} nodes; what a new spec adds, in filter calls")
        for case, spec in SPECS.items():
            times = (await bench.time({}, _each_spec_twice(spec), 2 * rounds, warm_up=4))["ours"]
            new, seen = median(times.filter_ms[0::2]), median(times.filter_ms[1::2])
            click.echo(
                f"  {case}: new {new:.2f} ms, seen {seen:.2f} ms, {at_most(new / seen - 1, 1)}"
            )


CASES = ("cold-start", "new-spec")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--case", "cases", multiple=True, type=click.Choice(CASES), default=CASES)
@click.option("--nodes", type=click.IntRange(16), default=5000)
@click.option("--rounds", type=click.IntRange(1), default=30)
def main(cases: tuple[str, ...], nodes: int, rounds: int) -> None:
    if "cold-start" in cases:
        _cold_start(rounds)
    if "new-spec" in cases:
        asyncio.run(_new_specs(nodes, rounds))


if __name__ == "__main__":
    main()
