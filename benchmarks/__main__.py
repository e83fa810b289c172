"""Run every benchmark, or those named, one after another."""

import os
import subprocess
import sys
from pathlib import Path

import click

from benchmarks.rig.peers import HAMI_VARIABLE, hami_option

HERE = Path(__file__).parent
BENCHMARKS = sorted(
    {path.stem for path in HERE.glob("[!_]*.py") if "__main__" in path.read_text()}
    | {path.parent.name for path in HERE.glob("*/__main__.py")}
)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS))
@hami_option
def main(names: tuple[str, ...], hami: Path | None) -> None:
    environment = {**os.environ, **({HAMI_VARIABLE: str(hami)} if hami else {})}
    failed = []
    for name in names or BENCHMARKS:
        click.secho(f"\n== {name}", bold=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"], env=environment):
            failed.append(name)
    if failed:
        raise click.ClickException(f"these did not end well: {', '.join(failed)}")


main()
