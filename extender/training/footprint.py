"""Each stage's live tensors at the moments when a step may peak. No fitted constant enters here."""

from typing import NamedTuple

from extender.training.activations import Activations, LayerBytes
from extender.training.frameworks import FRAMEWORKS
from extender.training.pipeline import (
    chunks_in_flight,
    receive_buffers,
    scheduled_microbatches,
    stage_layers,
    stage_moe_layers,
)
from extender.training.spec import DTYPE_BYTES, Spec
from extender.training.state import ModelState, State

_NO_LAYER = LayerBytes(0, 0)


class Moment(NamedTuple):
    """Bytes that come and go within a step."""

    name: str
    gradients: float
    activations: float
    logits: float
    buffers: float
    stranded: float
    """Not live: cached blocks that the order of allocations is known to leave unused."""

    @property
    def live(self) -> float:
        return self.gradients + self.activations + self.logits + self.buffers


class Footprint(NamedTuple):
    layers: int
    state: State
    received: float
    """The pipeline's receive buffers, which last the whole run."""
    layer_bytes: float
    """The tensors of the largest layer during its backward pass."""
    moments: tuple[Moment, ...]


class _Contents(NamedTuple):
    """What follows from a stage's layers alone, whatever its place in the pipeline."""

    state: State
    chunk_bytes: float
    """Saved by one microbatch in one chunk."""
    layer: LayerBytes


def footprints(spec: Spec, activations: Activations) -> list[Footprint]:
    model, layout = spec.model, spec.parallelism
    model_state = ModelState(spec)
    dense_layer = activations.layer(moe=False)
    moe_layer = activations.layer(moe=True) if model.experts else dense_layer
    layers = stage_layers(spec)
    kinds: dict[tuple[int, int, bool, bool], _Contents] = {}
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
            state = model_state.stage(dense, moe, first=first, last=last)
            kinds[kind] = _Contents(state, kept + output, largest)
        contents = kinds[kind]
        received = receive_buffers(spec, index) * activations.stream_bytes
        moments = _moments(spec, activations, contents, index)
        stages.append(
            Footprint(layers[index], contents.state, received, sum(contents.layer), moments)
        )
    return stages


def _moments(
    spec: Spec, activations: Activations, contents: _Contents, index: int
) -> tuple[Moment, ...]:
    layout, loss, (state, chunk, layer) = spec.parallelism, activations.loss, contents
    last = index == layout.pp - 1
    in_flight = chunks_in_flight(spec, index, spec.microbatches)
    saved = in_flight * chunk
    still_saved = saved + chunk if _pins_layer_inputs(spec) else saved - chunk + layer.kept

    losses = last * (1 + spec.model.mtp_layers)
    if layout.schedule == "gpipe":
        losses *= in_flight // layout.vpp
    logits, returned = last * activations.logit_elements, 0.0
    if spec.keep_logits and layout.pp > 1:
        returned = scheduled_microbatches(spec) * logits * DTYPE_BYTES[spec.precision]
    waiting = returned + (losses - 1) * logits * loss.kept

    # Memory that has a pool or a block of its own adds to the peak of all the rest.
    pool, block = state.stream_gradients, state.update_block
    early, late = state.early_gradients, state.gradients
    return (
        Moment(
            "loss",
            early,
            saved + losses * activations.head_input_bytes,
            waiting + logits * loss.peak,
            state.at_loss,
            max(pool + logits * loss.stranded, block),
        ),
        Moment(
            "backward", early, saved + layer.working, waiting, state.at_last_layer, max(pool, block)
        ),
        Moment(
            "end of backward",
            late,
            still_saved + layer.working,
            returned,
            state.at_first_layer,
            block,
        ),
        # The returned logits are joined into one more tensor.
        Moment("update", late, 0, 2 * returned, state.at_update, 0),
    )


def _pins_layer_inputs(spec: Spec) -> bool:
    if spec.lora is None or spec.parallelism.zero < 2 or spec.recompute != "full":
        return False
    return FRAMEWORKS[spec.framework].pins_frozen_inputs
