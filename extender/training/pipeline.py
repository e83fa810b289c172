"""Which layers each pipeline rank holds."""

from extender.training.spec import Spec


def stage_layers(spec: Spec) -> tuple[int, ...]:
    layout = spec.parallelism
    each, extra = divmod(spec.model.layers, layout.pp)
    return layout.stage_layers or tuple(each + (rank < extra) for rank in range(layout.pp))
