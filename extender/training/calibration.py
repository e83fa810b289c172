"""The few constants that are fitted to measured runs. `benchmarks.accuracy --refit` writes them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

FILE = Path(__file__).with_suffix(".json")


@dataclass(frozen=True, slots=True)
class Band:
    """The true need over the estimate: its low and high quantiles in measured runs."""

    low: float
    high: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Calibration:
    workspace_gib: float
    """cuBLAS and attention workspaces, inside the allocator."""
    context_gib: float
    """The driver's context and loaded kernels."""
    communicator_gib: float
    """NCCL's buffers for one parallel axis."""
    stream_units: float
    """Gathered layers and tables whose blocks FSDP's own streams keep cached."""
    collective_buffers: float
    """Whole-width activations that tensor-parallel collectives keep from being reused."""
    pipeline_drift: float
    """The share of activations stranded when such collectives overlap a pipeline's steady state."""
    fragmentation: Mapping[str, float]
    """By framework: cached blocks that fit nothing, as a share of the short-lived tensors."""
    headroom_gib: Mapping[str, float]
    """By framework: further memory that runs turned out to need outside the allocator."""
    bands: Mapping[str, Band]
    """By framework. One without a band has too few measured runs to give it one."""


def _load() -> Calibration:
    values = json.loads(FILE.read_text(encoding="utf-8"))
    bands = {name: Band(**band) for name, band in values.pop("bands").items()}
    return Calibration(**values, bands=bands)


CALIBRATION = _load()
