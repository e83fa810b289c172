"""An estimate of a step's duration. It ranks layouts and placements; it promises no throughput."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.hardware.catalogue import Accelerator
from extender.training.ranks import Axis, Ranks
from extender.training.spec import Spec
from extender.training.traffic import Pattern, Traffic, traffic

# Assumptions, not measurements.
_PEAK_SHARE = 0.6  # of the data sheet's rate, for large matrices
_LINK_SHARE = 0.8  # of a link's rate, for large collectives
_HALF_SPEED_TOKENS = 256  # a microbatch this small runs at half speed
_HALF_SPEED_WIDTH = 128  # and so does a matrix this narrow
_FP8_SPEEDUP = 1.3
_SELECTIVE_SHARE = 0.15  # of a forward pass, run again by selective recompute


class AxisTime(NamedTuple):
    traffic: Traffic
    seconds: float
    exposed_seconds: float
    """The part that compute does not hide."""


class StepTime(NamedTuple):
    compute_seconds: float
    bubble_seconds: float
    axes: tuple[AxisTime, ...]
    tokens: int
    """In one step of the whole job."""

    @property
    def communication_seconds(self) -> float:
        return sum(axis.exposed_seconds for axis in self.axes)

    @property
    def seconds(self) -> float:
        return self.compute_seconds + self.bubble_seconds + self.communication_seconds

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


def step_time(
    spec: Spec, accelerator: Accelerator, bandwidths: Mapping[Axis, float] | None = None
) -> StepTime:
    """`bandwidths` are the bytes a second that a rank achieves on each axis.

    An axis that is left out gets the rate of full nodes, in rank order, on a flat network.
    """
    ranks, layout = Ranks(spec), spec.parallelism
    compute = compute_seconds(spec, accelerator)
    on_wire = [
        (flow, flow.bytes / ((bandwidths or {}).get(flow.axis) or _usual(flow, ranks, accelerator)))
        for flow in traffic(spec, ranks)
    ]
    # The axes share the time in which to hide.
    hideable = sum(seconds * flow.overlap for flow, seconds in on_wire)
    hidden = min(1.0, compute / hideable) if hideable else 0.0
    axes = tuple(
        AxisTime(flow, seconds, seconds * (1 - flow.overlap * hidden)) for flow, seconds in on_wire
    )
    busy = compute + sum(seconds for flow, seconds in on_wire if not flow.overlap)
    idle_turns = (layout.pp - 1) / (layout.vpp * spec.microbatches)
    # Stages that cannot be even all wait for the longest.
    uneven = -(-spec.model.layers // layout.pp) * layout.pp / spec.model.layers
    bubble = busy * (uneven * (1 + idle_turns) - 1)
    tokens = spec.microbatches * spec.micro_batch * (layout.dp or 1) * spec.seq_len
    return StepTime(compute, bubble, axes, tokens)


def compute_seconds(spec: Spec, accelerator: Accelerator) -> float:
    """One rank's arithmetic in one step."""
    model, layout = spec.model, spec.parallelism
    looked_up = 0 if model.tied else model.vocab * model.hidden
    matrices = 2 * (model.active_parameters - looked_up) / (_FP8_SPEEDUP if spec.fp8 else 1)
    # Causal attention visits half of the square.
    attention = model.layers * spec.seq_len * (model.query_width + model.context_width)
    again = _SELECTIVE_SHARE if spec.recompute == "selective" else spec.recomputed_share
    # Frozen weights need no gradient of their own.
    per_token = matrices * ((2 if spec.lora else 3) + again) + attention * (3 + again)
    tokens, width = spec.micro_batch * spec.seq_len / layout.cp, model.hidden / layout.tp
    share = tokens / (tokens + _HALF_SPEED_TOKENS) * width / (width + _HALF_SPEED_WIDTH)
    operations = per_token * tokens * spec.microbatches / (layout.tp * layout.pp)
    return operations / (accelerator.flops * _PEAK_SHARE * share)


def bandwidth(
    flow: Traffic, together: int, near_bytes_per_s: float, far_bytes_per_s: float
) -> float:
    """What a rank achieves when `together` ranks of its group share the near links."""
    if together >= flow.degree:
        rate = near_bytes_per_s
    elif flow.pattern is Pattern.RING:
        # Parallel rings leave a node through a different NIC each.
        rate = far_bytes_per_s * together
    elif flow.pattern is Pattern.ALL_TO_ALL:
        rate = far_bytes_per_s * (flow.degree - 1) / (flow.degree - together)
    else:
        rate = far_bytes_per_s
    return _LINK_SHARE * min(rate, near_bytes_per_s)


def _usual(flow: Traffic, ranks: Ranks, accelerator: Accelerator) -> float:
    return bandwidth(
        flow,
        ranks.within(flow.axis, accelerator.devices_per_node),
        accelerator.intra_node_bytes_per_s,
        accelerator.inter_node_bytes_per_s,
    )
