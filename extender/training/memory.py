"""Peak memory on each pipeline stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.training.activations import Activations
from extender.training.calibration import CALIBRATION, Calibration
from extender.training.cautions import cautions
from extender.training.frameworks import FRAMEWORKS
from extender.training.pipeline import chunks_in_flight, stage_layers, stage_moe_layers
from extender.training.spec import Spec
from extender.training.state import ModelState, State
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
    moment: str
    """When the peak comes: `loss`, `backward`, `end of backward` or `update`."""


@dataclass(frozen=True, slots=True)
class Analysis:
    spec: Spec
    parameters: int
    active_parameters: int
    stages: tuple[Stage, ...]
    warnings: tuple[str, ...]

    def worst(self, stages: Iterable[int] | None = None) -> Stage:
        """The stage that needs most, among those numbered or else among all."""
        among = self.stages if stages is None else [self.stages[index] for index in stages]
        return max(among, key=lambda stage: stage.device_bytes)


class Footprint(NamedTuple):
    """A stage's tensors, counted with no fitted constant."""

    index: int
    layers: int
    state: State
    moment: str
    live: tuple[float, ...]
    """The first six of `TERMS` at that moment."""
    stranded: float
    """Cached blocks that are known not to be reused."""
    short_lived: float
    """The most that is allocated and freed again within a step."""
    collective_bytes: float
    drifting_bytes: float


def analyse(spec: Spec, calibration: Calibration = CALIBRATION) -> Analysis:
    """A spec whose dp is open is analysed as dp 1, with a warning."""
    stages = tuple(calibrated(spec, each, calibration) for each in footprints(spec))
    model = spec.model
    return Analysis(spec, model.parameters, model.active_parameters, stages, cautions(spec))


def footprints(spec: Spec) -> list[Footprint]:
    """The peak is the worst of four moments in a step, not a sum of each term's worst."""
    model, layout, microbatches = spec.model, spec.parallelism, spec.microbatches
    activations, model_state = Activations(spec), ModelState(spec)
    dense_layer = activations.layer(moe=False)
    moe_layer = activations.layer(moe=True) if model.experts else dense_layer
    loss, logits = activations.loss, activations.logit_elements
    layers = stage_layers(spec)
    states: dict[tuple[int, int, bool, bool], State] = {}
    stages = []
    for index, moe in enumerate(stage_moe_layers(spec, layers)):
        first, last, dense = index == 0, index == layout.pp - 1, layers[index] - moe
        if last:
            moe += model.mtp_layers if model.experts else 0
            dense += 0 if model.experts else model.mtp_layers
        if (key := (dense, moe, first, last)) not in states:
            states[key] = model_state.stage(dense, moe, first=first, last=last)
        state = states[key]

        in_flight = chunks_in_flight(spec, index, microbatches)
        chunk = (dense * dense_layer.kept + moe * moe_layer.kept) / layout.vpp
        if not last:
            chunk += activations.stream_bytes  # its output, until the next stage has it
        saved = in_flight * chunk
        working = max(dense_layer.working if dense else 0, moe_layer.working if moe else 0)
        one_layer = max(dense_layer.kept if dense else 0, moe_layer.kept if moe else 0)
        losses = (1 + model.mtp_layers) * (
            in_flight // layout.vpp if layout.schedule == "gpipe" else 1
        )
        waiting = last * (losses - 1) * logits * loss.kept
        at_loss = saved + last * losses * activations.head_input_bytes
        at_end = saved - chunk + one_layer + working

        early, late = state.early_gradients, state.gradients
        moments = {
            "loss": (early, at_loss, waiting + last * logits * loss.peak, state.at_loss),
            "backward": (early, saved + working, waiting, state.at_last_layer),
            "end of backward": (late, at_end, 0, state.at_first_layer),
            "update": (late, 0, 0, state.at_update),
        }
        totals = {name: sum(terms) for name, terms in moments.items()}
        moment = max(totals, key=totals.__getitem__)
        gradients, tensors, logit_bytes, buffers = moments[moment]
        # The caching allocator keeps a pool for each stream, and each pool has its own peak.
        pools = state.stream_gradients + max(
            totals["loss"] + last * logits * loss.stranded, totals["backward"]
        )
        stages.append(
            Footprint(
                index=index,
                layers=layers[index],
                state=state,
                moment=moment,
                live=(
                    state.weights,
                    gradients,
                    state.optimizer,
                    tensors,
                    logit_bytes,
                    buffers + state.buffers,
                ),
                stranded=max(0, pools - totals[moment]),
                short_lived=totals[moment] - early,
                collective_bytes=activations.gathered_bytes if layout.tp > 1 else 0,
                drifting_bytes=saved
                if layout.tp > 1 and 1 < in_flight < microbatches * layout.vpp
                else 0,
            )
        )
    return stages


def calibrated(spec: Spec, footprint: Footprint, constants: Calibration) -> Stage:
    """Add what the allocator, the driver and NCCL take on top of the tensors."""
    layout, framework, state = spec.parallelism, FRAMEWORKS[spec.framework], footprint.state
    terms = [int(size) for size in footprint.live]
    terms[-1] += int(constants.workspace_gib * GIB)
    allocated = sum(terms)
    cached = int(
        footprint.stranded
        + constants.fragmentation[framework.calibrated_as] * footprint.short_lived
        + constants.stream_units * state.stream_unit
        + constants.collective_buffers * footprint.collective_bytes
        + constants.pipeline_drift * footprint.drifting_bytes
    )
    axes = (
        (layout.tp > 1)
        + (layout.pp > 1)
        + (layout.cp > 1)
        + (layout.ep > 1)
        + ((layout.dp or 1) > 1)
    )
    headroom = constants.headroom_gib.get(framework.calibrated_as, 0)
    runtime = int((constants.context_gib + constants.communicator_gib * axes + headroom) * GIB)
    return Stage(
        index=footprint.index,
        layers=footprint.layers,
        parameters=int(state.parameters),
        expert_parameters=int(state.expert_parameters),
        terms=dict(zip(TERMS, (*terms, cached, runtime), strict=True)),
        allocated_bytes=allocated,
        reserved_bytes=allocated + cached,
        device_bytes=allocated + cached + runtime,
        moment=footprint.moment,
    )
