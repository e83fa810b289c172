"""What the analysis had to assume about a spec, in words for its author."""

from extender.training.frameworks import FRAMEWORKS
from extender.training.spec import Spec

_MOST_TOKENS_IN_A_STEP = 1 << 30  # Published runs stay under a tenth of this.


def cautions(spec: Spec) -> tuple[str, ...]:
    model, layout = spec.model, spec.parallelism
    found = []
    if model.unverified:
        found.append(
            f"model_type {model.name!r} is not one we know, so it is taken to be built like Llama; "
            "check the parameter count"
        )
    if layout.dp is None and layout.zero:
        found.append("dp is not known, so nothing is sharded over it; give parallelism.dp")
    if layout.pp > 1 and not (spec.global_batch or spec.grad_accum):
        found.append("neither globalBatch nor gradAccum is given, so the pipeline is taken as full")
    even = FRAMEWORKS[spec.framework].stage_split == "even"
    if even and not layout.stage_layers and model.layers % (layout.pp * layout.vpp):
        found.append(
            f"{model.layers} layers do not divide into {layout.pp * layout.vpp} pipeline chunks, "
            "so the end stages are taken to hold fewer; give parallelism.stageLayers"
        )
    if spec.recompute_modules and spec.recompute != "selective":
        found.append("recomputeModules has no effect without recompute: selective")
    if (spec.recompute_layers is not None or spec.recompute_every > 1) and spec.recompute != "full":
        found.append("recomputeLayers and recomputeEvery have no effect without recompute: full")
    if "parameters" in spec.offload and layout.zero < 3:
        found.append("offloading parameters needs parallelism.zero 3")
    if (spec.global_batch or 0) * spec.seq_len > _MOST_TOKENS_IN_A_STEP:
        found.append(
            f"globalBatch counts sequences, not tokens: {spec.global_batch:,} of them make a step "
            f"of {(spec.global_batch or 0) * spec.seq_len / 1e9:,.1f} billion tokens"
        )
    if (
        spec.defers_reduction
        and layout.defer_reduction is None
        and layout.pp == 1
        and not spec.lora
    ):
        found.append(
            "the Trainer keeps unsharded gradients between microbatches; with accelerate's "
            "sync_each_batch it does not, so then give parallelism.deferReduction: false"
        )
    if spec.routes_unevenly:
        found.append(
            "experts are taken to be evenly loaded; without moeCapacity a busy device can need more"
        )
    return tuple(found)
