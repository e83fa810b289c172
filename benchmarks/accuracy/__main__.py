"""Run published training runs through the memory analysis and report its errors."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from benchmarks.accuracy.fit import Fitter, cross_validated
from benchmarks.accuracy.plot import plot
from benchmarks.accuracy.predictions import predict
from benchmarks.accuracy.report import report
from benchmarks.accuracy.runs import measured_gib, read_rows
from extender.errors import BadInput
from extender.training import calibration

_DEFAULT_RUNS = Path(__file__).parents[3] / "shared/data/memory/measured.jsonl"
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.option("--runs", type=_FILE, default=_DEFAULT_RUNS, help="One run a line, as JSON.")
@click.option("--out", type=_FILE, help="Write one prediction a line here.")
@click.option("--cross-validate", is_flag=True, help="Refit without each group to predict it.")
@click.option("--plot", "plot_file", type=_FILE, help="Draw predicted against measured, as SVG.")
@click.option("--refit", is_flag=True, help="Fit to all runs and replace the product's constants.")
def main(
    runs: Path, out: Path | None, cross_validate: bool, plot_file: Path | None, refit: bool
) -> None:
    try:
        rows = read_rows(runs)
        constants = Fitter(rows).fit() if refit else calibration.CALIBRATION
        if refit:
            calibration.FILE.write_text(json.dumps(asdict(constants), indent=2) + "\n")
        predictions = (
            cross_validated(rows) if cross_validate else [predict(row, constants) for row in rows]
        )
        results = list(zip(rows, predictions, strict=True))
        lines = "".join(json.dumps(each) + "\n" for each in predictions)
        if out:
            out.write_text(lines)
        if plot_file:
            plot_file.write_text(plot(results))
    except (BadInput, OSError) as error:
        raise click.UsageError(str(error)) from error
    if any(measured_gib(row) or row.get("outcome") for row in rows):
        click.echo(report(results))
    elif not out:
        click.echo(lines, nl=False)


if __name__ == "__main__":
    main()
