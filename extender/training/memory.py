"""Peak memory on each pipeline stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from extender.training.pipeline import stage_layers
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


def analyse(spec: Spec) -> Analysis:
    model, layout = spec.model, spec.parallelism
    tokens = spec.micro_batch * spec.seq_len / layout.cp / layout.tp
    width = {"none": 17, "selective": 7, "full": 1}[spec.recompute] * model.hidden
    experts = model.moe_layers() * model.experts * model.mlp_parameters(model.expert_ffn)
    stages = []
    for index, layers in enumerate(stage_layers(spec)):
        dense = (model.parameters - experts) * layers // model.layers // layout.tp
        routed = experts * layers // model.layers // (layout.ep * layout.expert_tp)
        sharded = dense // layout.shard_degree + routed // layout.expert_shard_degree
        held = [
            2 * (sharded if layout.zero > 2 else dense + routed),
            4 * (sharded if layout.zero > 1 else dense + routed),
            12 * sharded,
            int(2 * tokens * width * layers * min(layout.pp - index, spec.microbatches)),
            int(12 * tokens * model.vocab) if index == layout.pp - 1 else 0,
            0,
        ]
        allocated = sum(held)
        held += allocated // 20, 2 * GIB
        terms = dict(zip(TERMS, held, strict=True))
        totals = (allocated, sum(held[:-1]), sum(held))
        stages.append(Stage(index, layers, dense + routed, routed, terms, *totals))
    warnings = () if layout.dp else ("dp is not known, so the figures are for dp 1",)
    return Analysis(spec, model.parameters, model.active_parameters, tuple(stages), warnings)
