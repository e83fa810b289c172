"""The configuration file. Each section is declared beside the code that reads it."""

import re
from difflib import get_close_matches
from pathlib import Path

import msgspec

from extender.dialects.settings import DialectSettings
from extender.documents import read_document, read_text
from extender.errors import BadInput
from extender.hardware.topology import TopologySettings
from extender.scheduling.pools_settings import PoolSettings
from extender.scheduling.settings import SchedulingSettings


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    scheduling: SchedulingSettings = msgspec.field(default_factory=SchedulingSettings)
    dialects: DialectSettings = msgspec.field(default_factory=DialectSettings)
    topology: TopologySettings = msgspec.field(default_factory=TopologySettings)
    pools: PoolSettings = msgspec.field(default_factory=PoolSettings)


def load_settings(path: Path | str | None) -> Settings:
    if path is None:
        return Settings()
    try:
        return msgspec.convert(read_document(read_text(path), str(path)), Settings)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {error}{_hint(str(error))}") from error


def _hint(message: str) -> str:
    """The known key or word that is nearest to a mistyped one, if any is near."""
    mistyped = re.search(r"(?:unknown field|enum value) [`'](.{1,100}?)[`']", message)
    if mistyped is None or not (near := get_close_matches(mistyped[1].lower(), known := _words())):
        return ""
    word = known[near[0]]
    return "; it belongs elsewhere" if word == mistyped[1] else f"; did you mean {word}?"


def _words() -> dict[str, str]:
    words = []
    nodes = list(msgspec.json.schema(Settings)["$defs"].values())
    for node in nodes:
        words += [*node.get("properties", ()), *node.get("enum", ())]
        nodes += [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    return {word.lower(): word for word in words}
