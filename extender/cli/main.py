"""The entry point. A command's module is imported only when it runs, so start-up stays quick."""

from importlib import import_module
from typing import Any

import click

from extender.errors import BadInput, Unavailable

# Each is `command` in the module of the same name.
COMMANDS = (
    "plan",
    "explain",
    "nodes",
    "pools",
    "cordon",
    "uncordon",
    "scene",
    "bandwidth",
    "gid",
    "serve",
    "agent",
    "demo",
)


class _CannotAnswer(click.ClickException):
    # Status 1 is kept for "the answer is no".
    exit_code = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"extender.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, Unavailable) as error:
            raise _CannotAnswer(str(error)) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xpu-extender")
def main() -> None:
    """Schedule GPU and NPU training jobs by what they need.

    Exit status: 0 good, 1 the answer is no, 2 bad input.
    """
