"""The configuration file. Each section is declared beside the code that reads it."""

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
        raise BadInput(f"{path}: {error}") from error
