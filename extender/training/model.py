"""The shape of a decoder-only transformer, and the parameters that follow from it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from extender.errors import BadInput
from extender.training.keys import Reader, choice, count, flag, real, text


class Matrix(NamedTuple):
    """One linear layer. `name` is what `lora.targets` calls it."""

    name: str
    inputs: int
    outputs: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Model:
    name: str = "custom"
    unverified: bool = False
    """Read from the config.json of an unknown family, as if it were built like Llama."""
    layers: int
    hidden: int
    ffn: int
    """Width of a dense layer's MLP."""
    heads: int
    kv_heads: int
    head_dim: int
    """With latent attention, the part of a query or key head that is not rotary."""
    vocab: int
    tied: bool = False
    mlp: Literal["swiglu", "gelu"] = "swiglu"
    """Three matrices or two."""
    positions: int = 0
    """Rows of a learned position table; 0 for rotary positions and ALiBi."""
    dropout: float = 0.0
    norm: Literal["rms", "layer"] = "rms"
    norms: int = 2
    """Hidden-wide norms in a layer."""
    qk_norm: Literal["none", "head", "full"] = "none"
    bias: Literal["none", "qkv", "attention", "all"] = "none"
    gated_attention: bool = False

    experts: int = 0
    top_k: int = 0
    expert_ffn: int = 0
    shared_ffn: int = 0
    """Width of all shared experts together."""
    dense_layers: int = 0
    """Leading layers of a mixture of experts that have a dense MLP."""
    moe_every: int = 1
    """After the dense layers, every n-th layer has experts."""

    q_lora_rank: int = 0
    kv_lora_rank: int = 0
    """Above 0 for multi-head latent attention (MLA)."""
    rope_dim: int = 0
    v_head_dim: int = 0
    """0: the same as `head_dim`."""
    mtp_layers: int = 0
    """Multi-token prediction layers, in addition to `layers`."""

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise BadInput(
                f"model: {self.heads} heads are not a multiple of {self.kv_heads} KV heads"
            )
        if self.experts and not (1 <= self.top_k <= self.experts and self.expert_ffn):
            raise BadInput(
                f"model: {self.experts} experts need a topK from 1 to {self.experts} and an "
                f"expertFfn, got {self.top_k} and {self.expert_ffn}"
            )

    @property
    def query_width(self) -> int:
        return self.heads * (self.head_dim + self.rope_dim)

    @property
    def key_width(self) -> int:
        return self.kv_heads * (self.head_dim + self.rope_dim)

    @property
    def value_width(self) -> int:
        return self.kv_heads * (self.v_head_dim or self.head_dim)

    @property
    def context_width(self) -> int:
        """Width of the attention's result, before the output projection."""
        return self.heads * (self.v_head_dim or self.head_dim)

    @property
    def mlp_matrices(self) -> int:
        return 3 if self.mlp == "swiglu" else 2

    def moe_layers(self, start: int = 0, stop: int | None = None) -> int:
        """How many of the layers in `range(start, stop)` have experts."""
        start, stop = max(start, self.dense_layers), self.layers if stop is None else stop
        if not self.experts or stop <= start:
            return 0
        return stop // self.moe_every - start // self.moe_every

    def attention(self) -> tuple[Matrix, ...]:
        hidden, q_rank, kv_rank = self.hidden, self.q_lora_rank, self.kv_lora_rank
        matrices = [Matrix("q", hidden, q_rank or self.query_width)]
        if q_rank:
            matrices.append(Matrix("q", q_rank, self.query_width))
        if kv_rank:
            matrices.append(Matrix("k", hidden, kv_rank + self.rope_dim))
            matrices.append(Matrix("v", kv_rank, self.heads * self.head_dim + self.value_width))
        else:
            matrices += Matrix("k", hidden, self.key_width), Matrix("v", hidden, self.value_width)
        if self.gated_attention:
            matrices.append(Matrix("q", hidden, self.context_width))
        return (*matrices, Matrix("o", self.context_width, hidden))

    def feed_forward(self, width: int) -> tuple[Matrix, ...]:
        plain = (Matrix("up", self.hidden, width), Matrix("down", width, self.hidden))
        return (Matrix("gate", self.hidden, width), *plain) if self.mlp == "swiglu" else plain

    @property
    def attention_parameters(self) -> int:
        """One layer's attention."""
        biased = {"none": "", "qkv": "qkv"}.get(self.bias, "qkvo")
        return sum(
            (each.inputs + (each.name in biased)) * each.outputs for each in self.attention()
        )

    def mlp_parameters(self, width: int) -> int:
        biases = (self.mlp_matrices - 1) * width + self.hidden if self.bias == "all" else 0
        return self.mlp_matrices * self.hidden * width + biases if width else 0

    @property
    def norm_parameters(self) -> int:
        """One layer's norms."""
        on_heads = {"none": 0, "head": 2 * self.head_dim, "full": self.query_width + self.key_width}
        latent = self.q_lora_rank + self.kv_lora_rank
        return self.norms * self._hidden_norm + on_heads[self.qk_norm] + latent

    @property
    def parameters(self) -> int:
        """As `transformers` counts them: without multi-token prediction layers."""
        return self._parameters(self.experts)

    @property
    def active_parameters(self) -> int:
        """Those that one token passes through."""
        return self._parameters(self.top_k)

    @property
    def _hidden_norm(self) -> int:
        return self.hidden * (2 if self.norm == "layer" else 1)

    def _parameters(self, experts: int) -> int:
        moe_layers = self.moe_layers()
        moe = (
            experts * self.mlp_parameters(self.expert_ffn)
            + self.mlp_parameters(self.shared_ffn)
            + self.experts * self.hidden
        )
        return (
            (self.vocab * (1 if self.tied else 2) + self.positions) * self.hidden
            + self.layers * (self.attention_parameters + self.norm_parameters)
            + (self.layers - moe_layers) * self.mlp_parameters(self.ffn)
            + moe_layers * moe
            + self._hidden_norm
        )


_WIDTH = count(1 << 20)
_WIDTH_OR_NONE = count(1 << 20, least=0)

# Each field's limits, far above any model trained so far.
MODEL_READERS: dict[str, Reader] = {
    "name": text,
    "unverified": flag,
    "layers": count(1024),
    "hidden": _WIDTH,
    "ffn": _WIDTH,
    "heads": count(4096),
    "kv_heads": count(4096),
    "head_dim": _WIDTH,
    "vocab": count(1 << 24),
    "tied": flag,
    "mlp": choice("swiglu", "gelu", also={"geglu": "swiglu", "relu": "gelu"}),
    "positions": count(1 << 24, least=0),
    "dropout": real(0, 1),
    "norm": choice("rms", "layer", also={"rmsnorm": "rms", "layernorm": "layer"}),
    "norms": count(8, least=0),
    "qk_norm": choice("none", "head", "full", also={"false": "none", "true": "head"}),
    "bias": choice("none", "qkv", "attention", "all", also={"false": "none", "true": "all"}),
    "gated_attention": flag,
    "experts": count(1 << 16, least=0),
    "top_k": count(1 << 16, least=0),
    "expert_ffn": _WIDTH_OR_NONE,
    "shared_ffn": _WIDTH_OR_NONE,
    "dense_layers": count(1024, least=0),
    "moe_every": count(1024),
    "q_lora_rank": _WIDTH_OR_NONE,
    "kv_lora_rank": _WIDTH_OR_NONE,
    "rope_dim": _WIDTH_OR_NONE,
    "v_head_dim": _WIDTH_OR_NONE,
    "mtp_layers": count(16, least=0),
}
