"""What one microbatch leaves on a device: the tensors each layer saves, and the logits."""

from typing import NamedTuple

from extender.training.frameworks import FRAMEWORKS, Loss
from extender.training.model import Matrix
from extender.training.spec import DTYPE_BYTES, RECOMPUTE_MODULES, Spec


class LayerBytes(NamedTuple):
    kept: float
    """From the layer's forward pass until its backward pass."""
    working: float
    """On top of that during the backward pass: what is recomputed, and gradients."""


class Activations:
    """The sizes for one spec. Private figures are bytes for each token of the microbatch."""

    def __init__(self, spec: Spec) -> None:
        model, layout = spec.model, spec.parallelism
        framework = FRAMEWORKS[spec.framework]
        self._spec, self._model, self._style = spec, model, framework.layers
        self._tokens = spec.micro_batch * spec.seq_len / layout.cp
        self._value = DTYPE_BYTES[spec.precision]
        self._split = self._value / layout.tp  # an element of a tensor that tp divides
        self._stream_share = 1 / layout.tp if layout.sequence_parallel else 1
        self._residual = 4 if spec.casts_weights or spec.upcasts_frozen_weights else self._value
        self._stream = self._residual * model.hidden * self._stream_share
        self._attention = self._attention_tensors()

        self.stream_bytes = self._tokens * self._stream
        """The tensor that passes from layer to layer."""
        self.gathered_bytes = self._tokens * model.hidden * self._value
        """The same, whole, as tensor-parallel collectives see it."""
        head_input = self._stream_share * model.hidden * self._value * (spec.lora is None)
        self.head_input_bytes = self._tokens * (
            self._norm(model.hidden) * self._stream_share + head_input
        )
        self.loss: Loss = framework.losses[spec.loss]
        if spec.compile:
            self.loss = framework.compiled_losses.get(spec.loss, self.loss)
        self.logit_elements = self._tokens * spec.padded_vocab
        if layout.tp > 1 and framework.split_loss:
            self.logit_elements /= layout.tp
            if spec.loss == "standard":
                self.loss = framework.split_loss

    def layer(self, *, moe: bool) -> LayerBytes:
        """An average layer of the kind, under the spec's recompute."""
        spec = self._spec
        tensors = self._attention | (self._moe_tensors() if moe else self._dense_tensors())
        whole = sum(tensors.values())
        if spec.recompute == "full":
            share = spec.recomputed_share
            kept = share * self._stream + (1 - share) * whole
            recomputed = whole if share else 0
        else:
            kept = self._selected(tensors, moe) if spec.recompute == "selective" else whole
            recomputed = max(0, whole - kept)
        if "activations" in spec.offload:
            # The layer at work and the one being fetched back are still on the device.
            kept, recomputed = 0, recomputed + 2 * kept
        working = recomputed + self._gradients(moe)
        return LayerBytes(self._tokens * kept, self._tokens * working)

    def _selected(self, tensors: dict[str, float], moe: bool) -> float:
        modules = self._spec.recompute_modules
        if not modules and self._style.selective == "alternate products":
            return self._alternate_products(moe)
        dropped = {
            name for module in modules or ("core_attn",) for name in RECOMPUTE_MODULES[module]
        }
        return sum(size for name, size in tensors.items() if name not in dropped)

    def _alternate_products(self, moe: bool) -> float:
        """torchtitan's per-op policy: the input, attention's result and every other product."""
        model, layout = self._model, self._spec.parallelism
        matrices = list(model.attention())
        if moe:
            matrices.append(Matrix("router", model.hidden, model.experts))
        if width := model.shared_ffn if moe else model.ffn:
            matrices += model.feed_forward(width)
        saved = matrices[::2]
        if self._spec.compile and saved[-1].name == "down":
            saved.pop()  # No gradient needs it, which the compiler sees.
        kept = self._stream + self._split * model.context_width
        for matrix in saved:
            partial_sum = matrix.name in ("o", "down")  # whole on every rank, until it is scattered
            kept += matrix.outputs * (self._value if partial_sum else self._split)
        return kept + (self._stream if layout.tp > 1 and layout.sequence_parallel else 0)

    def _norm(self, width: float) -> float:
        if self._style.fused_norm or self._spec.compile or self._model.norm == "layer":
            return width * self._residual
        return width * (4 + (self._residual if self._spec.lora is None else 0))

    def _inputs(self, names: tuple[str, ...], width: float, *, saved_anyway: bool = False) -> float:
        """What the linear layers `names` save of the one input that they share."""
        spec, value = self._spec, self._value
        if spec.lora is None:
            if spec.fp8 and self._style.fp8_copies:
                return width
            if spec.casts_weights and names[0] not in ("o", "down"):
                return width * value * len(names)  # Each casts the fp32 stream for itself.
            return 0 if saved_anyway else width * value
        adapters = len(spec.lora.adapters(names))
        if spec.lora.dropout or self._style.autocast:
            inputs = adapters * width * (value + (spec.lora.dropout > 0))
        else:
            inputs = width * value if adapters and not saved_anyway else 0
        return inputs + adapters * spec.lora.rank * value

    def _block_input(self, names: tuple[str, ...]) -> float:
        share = 1 if self._style.keeps_gathered_input else self._stream_share
        return self._inputs(names, self._model.hidden * share)

    def _attention_tensors(self) -> dict[str, float]:
        spec, model, style, split = self._spec, self._model, self._style, self._split
        layout, context = spec.parallelism, model.context_width
        kv = model.key_width + model.value_width
        if style.repeats_kv or not spec.flash_attention:
            kv *= model.heads // model.kv_heads
        elif layout.tp > model.kv_heads:
            kv *= layout.tp // model.kv_heads
        results = 1 + 2 * model.gated_attention
        if style.sequence_first:
            kv *= 2 if model.kv_heads == model.heads else 1
            results += spec.micro_batch > 1
        if layout.cp > 1 and layout.cp_kind in ("all-to-all", "hybrid"):
            results += 1  # split by heads for attention, and by tokens for the projection
        latent = model.q_lora_rank + model.kv_lora_rank
        normed_heads = model.query_width + model.key_width if model.qk_norm != "none" else 0
        return {
            "norm inputs": self._norm(model.norms * model.hidden) * self._stream_share,
            "attention input": self._block_input(("q", "k", "v")),
            "latents": (self._norm(latent) + latent * self._value) * self._stream_share,
            "head norms": self._norm(normed_heads) / layout.tp,
            "qkv": split * (model.query_width + kv),
            "scores": self._scores(),
            "context": split * context * results
            + self._inputs(("o",), context / layout.tp, saved_anyway=True),
            "dropout masks": 2 * model.hidden * self._stream_share if model.dropout else 0,
        }

    def _scores(self) -> float:
        spec, heads = self._spec, self._model.heads / self._spec.parallelism.tp
        if spec.flash_attention:
            return 4 * heads  # one fp32 log-sum-exp for each head
        dropped_out = self._value + 1 if self._model.dropout else 0
        softmax = 4 if self._value == 4 else self._style.score_bytes
        return heads * spec.seq_len * (softmax + dropped_out)

    def _mlp(self, width: float) -> tuple[float, float]:
        """What the activation function saves, and what the projection after it saves."""
        fused = self._style.fused_swiglu or self._spec.compile
        before = 1 if self._model.mlp == "gelu" else 2 if fused else 3
        return before * width * self._value, self._inputs(("down",), width)

    def _mlp_input(self) -> float:
        return self._block_input(("gate", "up") if self._model.mlp == "swiglu" else ("up",))

    def _dense_tensors(self) -> dict[str, float]:
        inner = sum(self._mlp(self._model.ffn / self._spec.parallelism.tp))
        return {"mlp input": self._mlp_input(), "mlp": inner}

    def _routed_rows(self) -> float:
        """Rows that reach this device's experts, for each token."""
        spec, layout = self._spec, self._spec.parallelism
        return self._model.top_k * (spec.moe_capacity or 1) * layout.expert_tp / layout.tp

    def _moe_tensors(self) -> dict[str, float]:
        model, layout, rows = self._model, self._spec.parallelism, self._routed_rows()
        before, after = self._mlp(model.expert_ffn / layout.expert_tp)
        ends = self._inputs(("up",), model.hidden) + self._style.expert_output_bytes * model.hidden
        return {
            "mlp input": self._mlp_input(),
            "router": 2 * 4 * model.experts * self._stream_share,
            "experts": rows * (ends + before),
            "expert activations": rows * after,
            "shared experts": sum(self._mlp(model.shared_ffn / layout.tp)),
        }

    def _gradients(self, moe: bool) -> float:
        """The most that a layer's backward pass adds: in the MLP, or in attention."""
        spec, model, layout = self._spec, self._model, self._spec.parallelism
        if moe:
            # Dispatch and combine each hold a permuted and a received copy.
            widest = max(model.expert_ffn / layout.expert_tp, model.hidden)
            mlp = 2 * self._routed_rows() * widest * self._value
        else:
            mlp = (model.mlp_matrices - 1) * model.ffn * self._split
        kv = (model.key_width + model.value_width) * self._split
        attention = (model.query_width + model.context_width) * self._split + kv
        if not spec.flash_attention:
            attention += self._scores()
        if layout.cp_kind == "all-gather" and layout.cp > 1:
            attention += 2 * kv * layout.cp  # the whole sequence's, and their gradient
        return max(mlp, attention) + self._stream + model.hidden * self._value
