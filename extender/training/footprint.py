"""Each stage's live tensors at the worst moment of a step. No fitted constant enters here."""

from typing import NamedTuple

from extender.training.activations import Activations, LayerBytes
from extender.training.pipeline import chunks_in_flight, stage_layers, stage_moe_layers
from extender.training.spec import Spec
from extender.training.state import ModelState, State


class Moment(NamedTuple):
    """Bytes that come and go within a step."""

    gradients: float
    activations: float
    logits: float
    buffers: float


class Footprint(NamedTuple):
    layers: int
    state: State
    moment: str
    peak: Moment
    stranded: float
    """Cached blocks that the order of allocations is known to leave unused."""


def footprints(spec: Spec, activations: Activations) -> list[Footprint]:
    model, layout, microbatches = spec.model, spec.parallelism, spec.microbatches
    model_state = ModelState(spec)
    dense_layer = activations.layer(moe=False)
    moe_layer = activations.layer(moe=True) if model.experts else dense_layer
    layers = stage_layers(spec)
    kinds: dict[tuple[int, int, bool, bool], tuple[State, float, LayerBytes]] = {}
    stages = []
    for index, moe in enumerate(stage_moe_layers(spec, layers)):
        first, last, dense = index == 0, index == layout.pp - 1, layers[index] - moe
        if last and model.experts:
            moe += model.mtp_layers
        elif last:
            dense += model.mtp_layers
        if (kind := (dense, moe, first, last)) not in kinds:
            kept = (dense * dense_layer.kept + moe * moe_layer.kept) / layout.vpp
            largest = max(
                dense_layer if dense else _NO_LAYER, moe_layer if moe else _NO_LAYER, key=sum
            )
            output = 0 if last else activations.stream_bytes
            kinds[kind] = (
                model_state.stage(dense, moe, first=first, last=last),
                kept + output,
                largest,
            )
        state, chunk, layer = kinds[kind]

        in_flight = chunks_in_flight(spec, index, microbatches)
        saved = in_flight * chunk
        losses = last * (1 + model.mtp_layers)
        if layout.schedule == "gpipe":
            losses *= in_flight // layout.vpp
        loss, logits = activations.loss, last * activations.logit_elements
        waiting = (losses - 1) * logits * loss.kept
        early, late = state.early_gradients, state.gradients
        moments = (
            (
                early,
                saved + losses * activations.head_input_bytes,
                waiting + logits * loss.peak,
                state.at_loss,
            ),
            (early, saved + layer.working, waiting, state.at_last_layer),
            (late, saved - chunk + layer.kept + layer.working, 0, state.at_first_layer),
            (late, 0, 0, state.at_update),
        )
        totals = [sum(each) for each in moments]
        peak = max(totals)
        worst = totals.index(peak)
        # Memory that has a pool or a block of its own adds to the peak of all the rest.
        apart = max(
            state.stream_gradients + max(totals[0] + logits * loss.stranded, totals[1]),
            state.update_block + max(totals[:3]),
        )
        stages.append(
            Footprint(
                layers[index], state, _MOMENTS[worst], Moment(*moments[worst]), max(0, apart - peak)
            )
        )
    return stages


_MOMENTS = ("loss", "backward", "end of backward", "update")
_NO_LAYER = LayerBytes(0, 0)
