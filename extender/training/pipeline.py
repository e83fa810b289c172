"""Which layers each pipeline rank holds, and how many microbatches are in flight on it."""

from extender.training.frameworks import FRAMEWORKS
from extender.training.spec import Spec

_MOST_SCHEDULED_PER_STAGE = 4  # Enough to make the pipeline's idle time small.


def stage_layers(spec: Spec) -> tuple[int, ...]:
    """Layers on each pipeline rank, all its chunks together."""
    layout = spec.parallelism
    if layout.stage_layers:
        return layout.stage_layers
    chunks = _chunk_layers(spec)
    return tuple(sum(chunks[rank :: layout.pp]) for rank in range(layout.pp))


def stage_moe_layers(spec: Spec, layers: tuple[int, ...]) -> tuple[int, ...]:
    """How many of each rank's `layers` have experts. Chunks go round the ranks in turn."""
    model, layout = spec.model, spec.parallelism
    if model.moe_layers() in (0, model.layers):
        return layers if model.moe_layers() else (0,) * layout.pp
    counts, start = [0] * layout.pp, 0
    for chunk in range(layout.vpp):
        for rank, held in enumerate(layers):
            stop = start + held // layout.vpp + (chunk < held % layout.vpp)
            counts[rank] += model.moe_layers(start, stop)
            start = stop
    return tuple(counts)


def chunks_in_flight(spec: Spec, rank: int, microbatches: int) -> int:
    """Forward passes of one chunk that await their backward pass, at most."""
    layout = spec.parallelism
    later_ranks = layout.pp - rank - 1
    if layout.pp > 1 and layout.schedule == "gpipe":
        return microbatches * layout.vpp
    if layout.vpp == 1:
        return min(later_ranks + 1, microbatches)
    return min(2 * later_ranks + (layout.vpp - 1) * layout.pp + 1, microbatches * layout.vpp)


def scheduled_microbatches(spec: Spec) -> int:
    """Those of one run of the schedule. A longer step is taken to accumulate over several runs."""
    return min(spec.microbatches, _MOST_SCHEDULED_PER_STAGE * spec.parallelism.pp)


def receive_buffers(spec: Spec, rank: int) -> int:
    """Preallocated for a chunk's input and its output's gradient, which the model's ends lack."""
    layout = spec.parallelism
    if not FRAMEWORKS[spec.framework].preallocates_receives:
        return 0
    ends = (rank == 0) + (rank == layout.pp - 1)
    return (2 * layout.vpp - ends) * scheduled_microbatches(spec)


def _chunk_layers(spec: Spec) -> list[int]:
    layers, count = spec.model.layers, spec.parallelism.pp * spec.parallelism.vpp
    split = FRAMEWORKS[spec.framework].stage_split
    if count == 1:
        return [layers]
    if split == "by compute":
        return _by_compute(spec, count)
    if split == "ends count as layers":
        each, extra = divmod(layers + 2, count)
        return [each + (i < extra) - (i in (0, count - 1)) for i in range(count)]
    # Where the layers do not divide, the ends go short first: they hold the embedding and the head.
    each, short = -(-layers // count), -layers % count
    shortened = {count - 1, 0, *range(count - short + 1, count)} if short > 1 else {count - 1}
    return [each - (short > 0 and i in shortened) for i in range(count)]


def _by_compute(spec: Spec, count: int) -> list[int]:
    """nanotron fills a rank until it has passed its share of the cost, the head's included."""
    model = spec.model
    layer_cost = 4 * model.hidden + 3 * model.ffn
    total = model.layers * layer_cost + model.vocab
    chunks, placed = [], 0
    for index in range(count):
        past_share = total * (index + 1) // (count * layer_cost) + 1
        stop = min(model.layers, max(placed + 1, past_share))
        chunks.append(stop - placed)
        placed = stop
    return chunks
