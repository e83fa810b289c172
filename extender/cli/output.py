"""How commands print. Names come from users and clusters, so nothing here reads markup."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from google.protobuf.message import Message

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the API's reply as JSON instead."
)

# Control characters could move the cursor or retitle the terminal; they are shown, not sent.
_VISIBLE = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}


def print_json(message: "Message") -> None:
    """The proto JSON mapping, with fields at their default value shown."""
    import msgspec

    from extender.api.json_mapping import json_fields

    click.echo(msgspec.json.format(msgspec.json.encode(json_fields(message))).decode())


def print_line(text: str = "", *, colour: str | None = None, bold: bool = False) -> None:
    """One line. `colour` is a click colour, dropped when the output is not a terminal."""
    click.secho(text.translate(_VISIBLE), fg=colour, bold=bold or None)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Iterable[str] = ()
) -> None:
    """Aligned columns, one line a row, never cut. `right` names the headers to align right."""
    # Rich's own tables take seconds for a few thousand rows, and wrap what grep should see whole.
    from rich.cells import cell_len

    lines = [[str(cell).translate(_VISIBLE) for cell in row] for row in (headers, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    to_right = set(right)

    def pad(cell: str, width: int, header: str) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if header in to_right else cell + gap

    heading, *body = ("  ".join(map(pad, line, widths, headers)).rstrip() for line in lines)
    click.echo("\n".join([click.style(heading, bold=True), *body]))
