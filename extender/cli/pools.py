"""`xpu-extender pools`."""

from typing import TYPE_CHECKING

import click

from extender.cli.output import json_option, print_json, print_line, print_table
from extender.cli.source import Source, source_options

if TYPE_CHECKING:
    from extender.v1.pools_pb2 import ValidatePoolResponse

_COLOURS = {"error": "red", "warning": "yellow"}


@click.command()
@click.argument("pool", default="")
@click.option("--label", metavar="KEY", default="", help="Group nodes by this label instead.")
@source_options
@json_option
def command(pool: str, label: str, source: Source, as_json: bool) -> None:
    """Check that the nodes of each pool, or of POOL, are interchangeable.

    Exits with status 1 if any finding is an error.
    """
    from extender.v1.pools_pb2 import ValidatePoolRequest, ValidatePoolResponse

    request = ValidatePoolRequest(pool=pool, label=label)
    reply = source.call("ValidatePool", request, ValidatePoolResponse)
    (print_json if as_json else _print_pools)(reply)
    if not reply.valid:
        raise SystemExit(1)


def _print_pools(reply: "ValidatePoolResponse") -> None:
    rows = []
    for pool in reply.pools:
        errors = sum(finding.severity == "error" for finding in pool.findings)
        warnings = len(pool.findings) - errors
        rows.append((pool.name, pool.label or "-", len(pool.nodes), errors, warnings))
    if rows:
        headers = ("POOL", "LABEL", "NODES", "ERRORS", "WARNINGS")
        print_table(headers, rows, right=headers[2:])
    else:
        print_line("No pool has accelerator nodes.")
    for pool in reply.pools:
        if pool.findings:
            print_line()
            print_line(pool.name, bold=True)
        for each in pool.findings:
            text = f"  {each.severity} ({each.check}): {each.message}"
            print_line(text, colour=_COLOURS[each.severity])
    if reply.unpooled_nodes:
        print_line()
        print_line(
            f"Accelerator nodes in no pool, not checked: {reply.unpooled_nodes}. See --label."
        )
