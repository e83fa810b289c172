"""Peak memory on each pipeline stage: the tensors, and what the allocator and NCCL add to them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from extender.training.activations import Activations
from extender.training.calibration import CALIBRATION, Calibration
from extender.training.cautions import cautions
from extender.training.footprint import footprints
from extender.training.frameworks import FRAMEWORKS
from extender.training.spec import Spec
from extender.units import GIB

TERMS = (
    "weights",
    "gradients",
    "optimizer",
    "activations",
    "logits",
    "buffers",
    "fragmentation",
    "runtime",
)
_DEVICES_PER_NODE = 8
_COLLECTIVES_IN_A_LAYER = 4  # a gather and a scatter, around attention and around the MLP


@dataclass(frozen=True, slots=True)
class Stage:
    """One device of a pipeline stage, at the moment of its peak."""

    index: int
    layers: int
    parameters: int
    """On the device after tp, pp and ep, before data-parallel sharding."""
    expert_parameters: int
    """The part of `parameters` in routed experts."""
    terms: Mapping[str, int]
    """Bytes under each of `TERMS`, in that order. They add up to `device_bytes`."""
    allocated_bytes: int
    reserved_bytes: int
    device_bytes: int
    releasable_bytes: int
    """More cache, not counted above: the allocator keeps it only while the device has room."""
    moment: str
    """When the peak comes: `loss`, `backward`, `end of backward` or `update`."""


@dataclass(frozen=True, slots=True)
class Analysis:
    spec: Spec
    parameters: int
    active_parameters: int
    stages: tuple[Stage, ...]
    warnings: tuple[str, ...]
    calibration: Calibration

    def worst(self, stages: Iterable[int] | None = None) -> Stage:
        """The stage that needs most, among those numbered or else among all."""
        among = self.stages if stages is None else [self.stages[index] for index in stages]
        return max(among, key=lambda stage: stage.device_bytes)


def analyse(spec: Spec, calibration: Calibration = CALIBRATION) -> Analysis:
    """A spec whose dp is open is analysed as dp 1, with a warning."""
    model, layout, framework = spec.model, spec.parallelism, FRAMEWORKS[spec.framework]
    activations = Activations(spec)
    pattern = "expandable" if spec.expandable_segments else framework.allocation
    fragmentation = calibration.fragmentation[pattern]
    own_blocks = framework.gradients == "fused into buffer" and not spec.expandable_segments
    layers_cached = calibration.layers_cached if own_blocks else fragmentation
    queued, releasable = _queued_collectives(spec, calibration)
    queued_bytes = int(queued * activations.gathered_bytes)
    held_bytes, releasable_bytes = (0, queued_bytes) if releasable else (queued_bytes, 0)
    axes = sum(
        degree > 1 for degree in (layout.tp, layout.pp, layout.cp, layout.ep, layout.dp or 1)
    )
    outside = (calibration.context_gib + axes * calibration.communicator_gib) * GIB
    headroom = calibration.headroom.get(framework.evidence, 0)

    stages = []
    for index, footprint in enumerate(footprints(spec, activations)):
        state, peak = footprint.state, max(footprint.moments, key=lambda each: each.live)
        sizes = [
            int(state.weights),
            int(peak.gradients),
            int(state.optimizer),
            int(peak.activations),
            int(peak.logits),
            int(
                peak.buffers + state.buffers + footprint.received + calibration.workspace_gib * GIB
            ),
        ]
        allocated = sum(sizes)
        # Saved activations repeat a few sizes and reuse blocks well, however many there are.
        claimed = max(
            each.live
            + each.stranded
            + fragmentation * (each.live - each.activations - state.early_gradients)
            for each in footprint.moments
        )
        cached = held_bytes + int(
            claimed
            - peak.live
            + layers_cached * footprint.layer_bytes
            + calibration.stream_units * state.stream_unit
        )
        reserved = allocated + cached
        runtime = int(outside + headroom * reserved)
        stages.append(
            Stage(
                index=index,
                layers=footprint.layers,
                parameters=int(state.parameters),
                expert_parameters=int(state.expert_parameters),
                terms=dict(zip(TERMS, (*sizes, cached, runtime), strict=True)),
                allocated_bytes=allocated,
                reserved_bytes=reserved,
                device_bytes=reserved + runtime,
                releasable_bytes=releasable_bytes,
                moment=peak.name,
            )
        )
    counts = model.parameters, model.active_parameters
    return Analysis(spec, *counts, tuple(stages), cautions(spec), calibration)


def _queued_collectives(spec: Spec, calibration: Calibration) -> tuple[float, bool]:
    """Tensor-parallel buffers that are freed but not yet reusable, and whether they give way.

    A buffer recorded on NCCL's stream waits for the device to catch up with the host. When the host
    gets far ahead was read off measured runs: once microbatches queue, or, if collectives leave the
    node, whenever no pipeline makes it wait. Runs of that last kind survived a full device.
    """
    layout = spec.parallelism
    if layout.tp == 1 or not FRAMEWORKS[spec.framework].records_streams:
        return 0, False
    across_nodes = layout.tp > _DEVICES_PER_NODE
    runs_ahead = layout.pp == 1 if across_nodes else spec.microbatches > layout.pp
    if runs_ahead:
        return calibration.collectives_queued, across_nodes
    return _COLLECTIVES_IN_A_LAYER, False
