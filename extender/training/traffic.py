"""An estimate of the bytes that each rank sends in one step, axis by axis."""

from enum import StrEnum
from typing import NamedTuple

from extender.training.ranks import Axis, Ranks
from extender.training.spec import DTYPE_BYTES, Spec


class Pattern(StrEnum):
    RING = "ring"
    """Each rank sends to the next of its group, and the last to the first."""
    ALL_TO_ALL = "all-to-all"
    """Each rank sends equally to every other of its group."""
    POINT_TO_POINT = "point-to-point"
    """Each rank sends half to the one before it and half to the one after."""


class Traffic(NamedTuple):
    axis: Axis
    degree: int
    pattern: Pattern
    bytes: float
    """Sent by one rank in one step, as a mean over the stages."""
    overlap: float
    """The share, from 0 to 1, that frameworks can send while they compute."""


# Assumptions, not measurements. Tensor and expert collectives sit on the critical path. The rest
# is prefetched or sent in buckets, all but its first and last piece.
_BLOCKING = 0.0
_PIPELINED = 0.5
_PREFETCHED = 0.8


def traffic(spec: Spec, ranks: Ranks | None = None) -> tuple[Traffic, ...]:
    """One entry for each axis of a sized spec that has more than one rank."""
    ranks = ranks or Ranks(spec)
    volumes = _activation_volumes(spec) | _parameter_volumes(spec, ranks)
    flows = []
    for axis in ranks.axes:
        degree = ranks.degree(axis)
        pattern, volume, overlap = volumes[axis]
        # A rank keeps its own share of a collective, and an end stage has one neighbour.
        flows.append(Traffic(axis, degree, pattern, volume * (degree - 1) / degree, overlap))
    return tuple(flows)


_Volumes = dict[Axis, tuple[Pattern, float, float]]


def _activation_volumes(spec: Spec) -> _Volumes:
    model, layout = spec.model, spec.parallelism
    tokens = spec.microbatches * spec.micro_batch * spec.seq_len / layout.cp
    column = tokens * DTYPE_BYTES[spec.precision]  # one value for each token of the step
    hidden = column * model.hidden
    split = layout.tp if layout.sequence_parallel else 1
    passes = 2 + spec.recomputed_share
    layers, moe_layers = model.layers / layout.pp, model.moe_layers() / layout.pp
    # Attention and each dense or shared MLP gather and scatter once in a pass.
    blocks = 2 * layers - (0 if model.shared_ffn else moe_layers)
    routed = 2 * passes * moe_layers * model.top_k * hidden / split
    keys_values = layers * column * (model.key_width + model.value_width) / layout.tp
    if layout.cp_kind == "all-to-all":
        others = layers * column * (model.query_width + model.context_width) / layout.tp
        context = (Pattern.ALL_TO_ALL, passes * (keys_values + others), _BLOCKING)
    else:
        # Every rank's keys and values come by in each pass, and their gradients go back.
        overlap = _BLOCKING if layout.cp_kind == "all-gather" else _PREFETCHED
        context = (Pattern.RING, (passes + 1) * keys_values * layout.cp, overlap)
    hops = layout.pp * layout.vpp - 1
    chunks = hops / (layout.pp - 1) if layout.pp > 1 else 0
    return {
        Axis.TP: (Pattern.RING, 2 * passes * blocks * hidden, _BLOCKING),
        Axis.CP: context,
        Axis.EP: (Pattern.ALL_TO_ALL, routed, _BLOCKING),
        Axis.ETP: (Pattern.RING, routed * layout.expert_tp, _BLOCKING),
        Axis.PP: (Pattern.POINT_TO_POINT, 2 * chunks * hidden / split, _PIPELINED),
    }


def local_parameters(spec: Spec) -> tuple[float, float]:
    """Outside and inside routed experts, on a rank of a mean stage, before sharding."""
    model, layout = spec.model, spec.parallelism
    routed = model.moe_layers() * model.experts * model.mlp_parameters(model.expert_ffn)
    return (
        (model.parameters - routed) / (layout.pp * layout.tp),
        routed / (layout.pp * layout.ep * layout.expert_tp),
    )


def _parameter_volumes(spec: Spec, ranks: Ranks) -> _Volumes:
    layout = spec.parallelism
    weight, gradient = DTYPE_BYTES[spec.precision], spec.gradient_bytes
    # An adapter of rank r beside an h x h matrix has 2r/h of its parameters.
    trained = min(1.0, 2 * spec.lora.rank / spec.model.hidden) if spec.lora else 1.0
    if layout.zero < 3:
        gathers = trained
    elif layout.reshards:
        gathers = 2 * spec.microbatches
    else:
        gathers = spec.microbatches if layout.pp == 1 else 1
    reductions = spec.microbatches if layout.zero >= 2 and not spec.defers_reduction else 1
    sharded = gathers * weight + reductions * trained * gradient

    volumes: _Volumes = {}
    axes = ((Axis.SHARD, Axis.REPLICATE), (Axis.EXPERT_SHARD, Axis.EXPERT_REPLICATE))
    for parameters, (shard, replicate) in zip(local_parameters(spec), axes, strict=True):
        replicated = 2 * trained * gradient / ranks.degree(shard)
        volumes[shard] = (Pattern.RING, parameters * sharded, _PREFETCHED)
        volumes[replicate] = (Pattern.RING, parameters * replicated, _PREFETCHED)
    return volumes
