"""`plan`: will this job fit, and what would?"""

import gc
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from extender.cli.output import json_option, print_json
from extender.cli.source import Source, source_options
from extender.errors import BadInput, Unavailable

if TYPE_CHECKING:
    from extender.dialects.settings import DialectSettings

_MODEL_BY_PATH = re.compile(r"""\bmodel["']?\s*:.*(/|\\|\.json)""", re.IGNORECASE)


@click.command("plan")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--device", help="Judge against this accelerator, such as h100-80gb, not a cluster.")
@click.option(
    "--devices",
    type=click.IntRange(1, 1 << 20),
    metavar="N",
    help="The job's size, for a spec that leaves dp open.",
)
@source_options
@json_option
def command(
    file: Path, device: str | None, devices: int | None, source: Source, as_json: bool
) -> None:
    """Will a training job fit, and what would?

    FILE is a training spec, workload manifests or a Hugging Face config.json; - is standard input.
    Exits with 1 when the job exceeds the device's memory, or has no place in the cluster now.
    """
    # The process is short and makes little garbage; collecting would add a tenth to its time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    from extender.cli.plan_report import print_plan
    from extender.v1.plan_pb2 import Fit, PlanRequest, PlanResponse

    if device and source.given and not source.server:
        raise BadInput("give --device or a cluster, not both")
    request = PlanRequest(text=_read(file), device=device or "", devices=devices or 0)
    if device and not source.given:
        from extender.api.plan import plan

        reply = plan(request, dialect_settings=_dialect_settings(source))
    else:
        try:
            reply = source.call("Plan", request, PlanResponse)
        except (BadInput, Unavailable) as error:
            if source.given:
                raise
            raise BadInput(f"{error}\nTo plan with no cluster, add --device h100-80gb.") from error
    (print_json if as_json else print_plan)(reply)
    sys.exit(int(reply.verdict == Fit.EXCEEDS or bool(reply.placement.blocked)))


def _dialect_settings(source: Source) -> "DialectSettings | None":
    if source.config is None:
        return None
    from extender.settings import load_settings

    return load_settings(source.config).dialects


def _read(file: Path) -> str:
    """The file's text, with any model that is given by path put inline: the API opens no files."""
    from extender.documents import read_document, read_documents, read_text

    text = read_text("/dev/stdin" if str(file) == "-" else file)
    if not _MODEL_BY_PATH.search(text):
        return text
    documents = read_documents(text, str(file))
    inlined = False
    for spec in documents:
        model = spec.get("model") if isinstance(spec, dict) else None
        if isinstance(model, str) and (config := _config_path(model, file.parent)):
            spec["model"], inlined = read_document(read_text(config), str(config)), True
    return "\n---\n".join(map(json.dumps, documents)) if inlined else text


def _config_path(model: str, folder: Path) -> Path | None:
    """None for what is no path, such as the hub name meta-llama/Llama-3.1-8B."""
    if not model.isprintable() or len(model) > 250:
        return None
    path = folder / model
    if (path / "config.json").is_file():
        return path / "config.json"
    return path if model.lower().endswith(".json") or model.startswith((".", "/")) else None
