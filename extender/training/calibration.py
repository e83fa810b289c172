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
    collectives_queued: float
    """Buffers of tensor-parallel collectives in the launch queue, when the host runs ahead."""
    layers_cached: float
    """Cache, in layers at work, where no freed gradients leave blocks for those to reuse."""
    fragmentation: Mapping[str, float]
    """By allocation pattern: cached blocks that fit nothing, over the short-lived tensors."""
    headroom: Mapping[str, float]
    """By framework: what runs that died show is needed beyond reserved memory, as a share of it."""
    bands: Mapping[str, Band]
    """By framework. One without a band has too few measured runs to give it one."""


def _load() -> Calibration:
    values = json.loads(FILE.read_text(encoding="utf-8"))
    bands = {name: Band(**band) for name, band in values.pop("bands").items()}
    return Calibration(**values, bands=bands)


CALIBRATION = _load()
