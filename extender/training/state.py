"""Weights, gradients and optimizer state on one device, and the buffers that move them."""

from typing import NamedTuple

from extender.training.frameworks import FRAMEWORKS
from extender.training.model import Matrix
from extender.training.spec import DTYPE_BYTES, Spec

# Bytes for each frozen weight, with the block scales.
_QUANTIZED_BYTES = {"int8": 1.0, "nf4": 0.516}


class Part(NamedTuple):
    """A layer, the embedding or the head on one device, before data-parallel sharding."""

    parameters: float
    expert_parameters: float
    trained: float
    trained_shard: float
    """The device's share of `trained`."""
    stored_bytes: float
    stored_shard_bytes: float
    compute_bytes: float
    """As the forward pass reads it."""
    gathered_bytes: float
    """The part of `compute_bytes` that is a copy, where parameters are sharded."""


class State(NamedTuple):
    """Bytes on one device of a stage."""

    parameters: float
    expert_parameters: float
    weights: float
    optimizer: float
    gradients: float
    """Once a backward pass is over."""
    early_gradients: float
    """When the last backward pass of a step begins."""
    buffers: float
    """Held all the time."""
    at_loss: float
    """This and the next three: buffers held at that moment only."""
    at_last_layer: float
    at_first_layer: float
    at_update: float
    update_block: float
    """The part of `at_update` that is one block, larger than any in the cache."""
    stream_unit: float
    """The size of the blocks that FSDP's own streams cache."""
    stream_gradients: float
    """Gradients that those streams allocate, whose blocks nothing else can reuse."""


class ModelState:
    def __init__(self, spec: Spec) -> None:
        model, layout = spec.model, spec.parallelism
        self._spec, self._framework = spec, FRAMEWORKS[spec.framework]
        self._value = DTYPE_BYTES[spec.precision]
        self._stored = DTYPE_BYTES[spec.param_dtype or spec.precision]
        self._fsdp = self._framework.sharding == "fsdp" and layout.zero >= 2
        self._sharded_weights = layout.zero == 3 or self._fsdp
        self._trained, self._gradient = spec.trained_bytes, spec.gradient_bytes

        self._dense = self._layer(model.ffn, experts=0)
        self._moe = self._layer(model.shared_ffn, model.experts) if model.experts else self._dense
        self._head = self._table(spec.padded_vocab / layout.tp)
        self._embedding = self._table(spec.padded_vocab / layout.tp + model.positions)

    def stage(self, dense: int, moe: int, *, first: bool, last: bool) -> State:
        """For a stage of `dense` and `moe` layers."""
        spec, framework, layout = self._spec, self._framework, self._spec.parallelism
        # Multi-token prediction embeds its tokens again, on the last stage.
        embeds = first or (last and spec.model.mtp_layers > 0 and not spec.model.tied)
        heads = last and not (first and spec.model.tied)
        held = Part._make(
            dense * a + moe * b + embeds * c + heads * d
            for a, b, c, d in zip(self._dense, self._moe, self._embedding, self._head, strict=True)
        )
        layer = self._moe if moe else self._dense
        weights = held.stored_bytes
        if self._sharded_weights:
            weights = 0 if "parameters" in spec.offload else held.stored_shard_bytes
        gradients = self._gradient * (held.trained_shard if layout.zero >= 2 else held.trained)
        if spec.optimizer_in_backward or ("optimizer" in spec.offload and layout.zero >= 2):
            gradients = 0
        early = gradients if spec.microbatches > 1 or framework.gradients != "autograd" else 0
        optimizer, at_update = self._optimizer(held, tables=embeds + heads)
        update_block = 0.0
        if framework.flattens_updates and layout.shard_degree > 1:
            update_block = held.stored_bytes
            at_update += 2 * update_block + held.stored_shard_bytes

        at_loss, at_last_layer, at_first_layer = self._fresh_gradients(held, layer, first, last)
        if gradients and not (early or spec.model.tied or self._sharded_weights):
            at_first_layer = 0  # They become the stored gradients, with no copy.
        copies, reducing, unit = self._weight_copies(held, layer, has_table=first or last)
        return State(
            parameters=held.parameters,
            expert_parameters=held.expert_parameters,
            weights=weights,
            optimizer=optimizer,
            gradients=gradients,
            early_gradients=early,
            buffers=self._standing_buffers(held, dense, moe),
            at_loss=at_loss + copies,
            at_last_layer=at_last_layer + reducing + copies,
            at_first_layer=at_first_layer + reducing + (copies if early else min(copies, unit)),
            at_update=at_update,
            update_block=update_block,
            stream_unit=unit if self._fsdp else 0,
            stream_gradients=gradients - early if self._fsdp and unit else 0,
        )

    def _fresh_gradients(
        self, held: Part, layer: Part, first: bool, last: bool
    ) -> tuple[float, float, float]:
        """Whole 16-bit gradients not yet stored: at the loss, the last layer and the first."""
        spec, framework = self._spec, self._framework
        head = last * self._head.trained * self._value
        embedding = first * self._embedding.trained * self._value
        at_loss = head * framework.losses[spec.loss].head_gradients
        if framework.gradients == "fused into buffer":
            return max(at_loss, head), 0, embedding
        if framework.gradients == "added to buffer":
            return at_loss, head, held.trained * self._value
        one_layer = layer.trained * self._value
        return at_loss, head + one_layer, max(embedding, one_layer)

    def _standing_buffers(self, held: Part, dense: int, moe: int) -> float:
        spec, framework, layout = self._spec, self._framework, self._spec.parallelism
        size = 0.0
        if framework.gradients == "fused into buffer" and spec.transformer_engine:
            size += self._placeholders(dense, moe)
        if layout.zero:
            size += min(framework.bucket_elements, held.trained) * self._value
        elif framework.ddp_buckets and (layout.dp or 1) * layout.cp > 1:
            size += held.trained * self._trained
        if spec.fp8 and framework.layers.fp8_copies:
            size += 2 * (dense * self._dense.parameters + moe * self._moe.parameters)
        return size

    def _weight_copies(self, held: Part, layer: Part, *, has_table: bool) -> tuple[float, ...]:
        """Weights gathered or cast; one unit's temporaries; a layer and a table gathered."""
        spec, framework, layout = self._spec, self._framework, self._spec.parallelism
        quantized = spec.lora and spec.lora.quantize != "none"
        dequantized = (
            self._value * spec.model.hidden * spec.model.ffn / layout.tp if quantized else 0
        )
        if not (self._sharded_weights and held.gathered_bytes):
            # A cast is saved for the backward pass like any input, unless that is recomputed.
            casts = self._head if spec.recompute == "full" else held
            return spec.casts_weights * casts.compute_bytes, dequantized, 0
        table = self._head.gathered_bytes * has_table
        copies = held.gathered_bytes
        if layout.reshards:
            at_work_and_next = table + 2 * layer.gathered_bytes
            copies = min(copies, max(at_work_and_next, framework.group_elements * self._value))
        if spec.defers_reduction:
            # FSDP1, under autocast, adds in the compute type, and FSDP2 in that of the reduction.
            copies += held.trained * (self._value if framework.layers.autocast else self._gradient)
        reducing = max(layer.trained, self._head.trained * has_table) * self._gradient
        return copies, reducing + dequantized, table + layer.gathered_bytes

    def _optimizer(self, held: Part, tables: int) -> tuple[float, float]:
        """The state that stays, and the temporaries of an update."""
        spec, framework = self._spec, self._framework
        if "optimizer" in spec.offload or not held.trained:
            return 0, 0
        updated = 4 if spec.master_weights else self._trained
        moment = DTYPE_BYTES[spec.optimizer_dtype] if spec.optimizer_dtype else updated
        moments = {
            "adamw": 2 * moment,
            "adamw-8bit": 2.03,
            "paged-adamw-8bit": 0,  # In unified memory, which gives way to other tensors.
            "muon": moment * (1 + tables * self._head.trained / held.trained),  # Adam has those.
            "sgd": moment,
            "adafactor": 0,
        }[spec.optimizer]
        master, temporary = 0, 0
        if spec.master_weights and self._trained < 4:
            master = 4 if moment == 4 else framework.lean_master_bytes
            temporary = 4 if self._gradient < moment else 0  # gradients upcast for the update
        if spec.optimizer == "adamw" and not (spec.fused_optimizer or spec.optimizer_in_backward):
            temporary += moment
        at_once = held.trained_shard
        if spec.parallelism.zero == 3 and framework.group_elements:
            at_once = min(at_once, framework.group_elements)
        return held.trained_shard * (master + moments), at_once * temporary

    def _placeholders(self, dense: int, moe: int) -> float:
        """Kernels add straight into the buffer, and hand autograd one dummy of each shape."""
        model, tp = self._spec.model, self._spec.parallelism.tp
        widths = bool(dense) * model.ffn / tp
        if moe:
            widths += model.shared_ffn / tp + model.expert_ffn / self._spec.parallelism.expert_tp
        attention = bool(dense + moe) * model.attention_parameters / tp
        return (attention + model.mlp_matrices * model.hidden * widths) * self._value

    def _layer(self, width: int, experts: int) -> Part:
        spec, model, layout = self._spec, self._spec.model, self._spec.parallelism
        linear = (model.attention_parameters + model.mlp_parameters(width)) / layout.tp
        routed = experts * model.mlp_parameters(model.expert_ffn) / (layout.ep * layout.expert_tp)
        whole = model.norm_parameters + experts * model.hidden  # on every tp rank
        if spec.lora is None:
            return self._part(linear + whole, routed, self._stored, self._value, trains=True)
        quantized = _QUANTIZED_BYTES.get(spec.lora.quantize)
        stored, read = quantized or self._stored, quantized or self._value
        frozen = self._part(linear + whole, routed, stored, read, trains=False)
        mlp = model.feed_forward(width) if width else ()
        adapted = self._adapter_parameters(model.attention() + mlp) / layout.tp
        in_experts = (
            experts / layout.ep * self._adapter_parameters(model.feed_forward(model.expert_ffn))
        )
        adapters = self._part(adapted, in_experts, self._trained, self._value, trains=True)
        return Part._make(a + b for a, b in zip(frozen, adapters, strict=True))

    def _adapter_parameters(self, matrices: tuple[Matrix, ...]) -> int:
        lora = self._spec.lora
        assert lora
        adapted = (each for each in matrices if lora.adapters((each.name,)))
        return lora.rank * sum(each.inputs + each.outputs for each in adapted)

    def _table(self, rows: float) -> Part:
        spec = self._spec
        stored = 4 if spec.upcasts_frozen_weights else self._stored
        return self._part(rows * spec.model.hidden, 0, stored, self._value, trains=not spec.lora)

    def _part(
        self, common: float, routed: float, stored: float, read: float, *, trains: bool
    ) -> Part:
        """`stored` and `read` are bytes for each parameter, at rest and in the forward pass."""
        layout = self._spec.parallelism
        shards, expert_shards = layout.shard_degree, layout.expert_shard_degree
        total, shard = common + routed, common / shards + routed / expert_shards
        converted = stored != read or "parameters" in self._spec.offload
        gathered = common * (converted or shards > 1) + routed * (converted or expert_shards > 1)
        return Part(
            parameters=total,
            expert_parameters=routed,
            trained=total * trains,
            trained_shard=shard * trains,
            stored_bytes=total * stored,
            stored_shard_bytes=shard * stored,
            compute_bytes=total * read,
            gathered_bytes=gathered * read,
        )
