"""Measure Hugging Face training steps on fake tensors, with no accelerator, as rows for `--runs`.

A development aid: it needs `torch`, `transformers` and `peft`, which the product does not. It
gives allocated bytes for PyTorch's CPU operators, which save nearly what the CUDA ones do.
"""

import json
from dataclasses import dataclass

import peft
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# family, layers, hidden, ffn, heads, KV heads, vocabulary, tied, and (experts, top-k) or None
MODELS = {
    "llama-3.2-1b": ("llama", 16, 2048, 8192, 32, 8, 128256, True, None),
    "llama-2-7b-8layer": ("llama", 8, 4096, 11008, 32, 32, 32000, False, None),
    "mixtral-small": ("mixtral", 8, 2048, 3584, 16, 4, 32000, False, (8, 2)),
}
ATTENTION = ("q", "k", "v", "o")


@dataclass(frozen=True)
class Case:
    name: str
    seq_len: int = 4096
    micro_batch: int = 2
    grad_accum: int = 1
    recompute: bool = False
    fp32_weights: bool = False
    flash: bool = True
    lora_targets: tuple[str, ...] = ()


CASES = (
    Case("plain"),
    Case("short", seq_len=256, micro_batch=1),
    Case("accumulating", grad_accum=2),
    Case("recomputed", micro_batch=8, recompute=True),
    Case("fp32 weights", fp32_weights=True),
    Case("fp32 weights, recomputed", micro_batch=4, fp32_weights=True, recompute=True),
    Case("unfused attention", seq_len=2048, flash=False),
    Case("lora on attention", lora_targets=ATTENTION),
    Case("lora on everything", lora_targets=(*ATTENTION, "gate", "up", "down")),
    Case("lora, recomputed", micro_batch=4, recompute=True, lora_targets=ATTENTION),
)


class PeakBytes(TorchDispatchMode):
    """The most bytes that the storages it has seen held at once."""

    def __init__(self, existing):
        super().__init__()
        self.live, self.peak = {}, 0
        self._count(existing)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self._count(tree_leaves(result))
        return result

    def _count(self, values):
        storages = [each.untyped_storage() for each in values if isinstance(each, torch.Tensor)]
        if storages:
            self.live = {ref: size for ref, size in self.live.items() if not ref.expired()}
            self.live |= {StorageWeakRef(each): each.nbytes() for each in storages}
            self.peak = max(self.peak, sum(self.live.values()))


def flash(module, query, key, value, mask, **_):
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query, key, value, is_causal=True, enable_gqa=True).transpose(1, 2), None


def build(shape, case):
    family, layers, hidden, ffn, heads, kv_heads, vocab, tied, moe = shape
    config = transformers.AutoConfig.for_model(
        family,
        num_hidden_layers=layers,
        hidden_size=hidden,
        intermediate_size=ffn,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocab,
        tie_word_embeddings=tied,
        use_cache=False,
        **({"num_local_experts": moe[0], "num_experts_per_tok": moe[1]} if moe else {}),
    )
    model = transformers.AutoModelForCausalLM.from_config(
        config,
        dtype=torch.float32 if case.fp32_weights else torch.bfloat16,
        attn_implementation="traced" if case.flash else "eager",
    )
    if case.recompute:
        model.activation_checkpointing_enable()
    if case.lora_targets:
        targets = [f"{name}_proj" for name in case.lora_targets]
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules=targets))
    return model.train()


def peak_gib(shape, case):
    with torch.device("meta"):
        model = build(shape, case)
    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = {}
        for module in model.modules():
            for name, meta in module.named_parameters(recurse=False):
                empty = torch.empty(meta.shape, dtype=meta.dtype)
                fake = fakes.setdefault(meta, torch.nn.Parameter(empty, meta.requires_grad))
                module._parameters[name] = fake
            for name, meta in module.named_buffers(recurse=False):
                module._buffers[name] = torch.empty(meta.shape, dtype=meta.dtype)
        trained = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(trained, foreach=True)
        tokens = torch.zeros(case.micro_batch, case.seq_len, dtype=torch.long)
        with PeakBytes(model.parameters()) as tracker:
            for microbatches in (1, case.grad_accum):  # The first step makes Adam's moments.
                for _ in range(microbatches):
                    with torch.autocast("cpu", torch.bfloat16):
                        loss = model(input_ids=tokens, labels=tokens).loss
                    loss.backward()
                optimizer.step()
                optimizer.zero_grad()
    return tracker.peak / 2**30


def row(name, case):
    _, layers, hidden, ffn, heads, kv_heads, vocab, tied, moe = MODELS[name]
    experts = {"experts": moe[0], "top_k": moe[1], "expert_ffn": ffn} if moe else {}
    lora = {"lora_rank": 16, "lora_targets": case.lora_targets} if case.lora_targets else {}
    return {
        "id": f"{name}, {case.name}",
        "framework": "hf",
        "framework_version": f"transformers {transformers.__version__}, torch {torch.__version__}"
        ", unfused AdamW",
        "device": "H200",
        "layers": layers,
        "hidden": hidden,
        "ffn": ffn,
        "heads": heads,
        "kv_heads": kv_heads,
        "vocab": vocab,
        "tied": tied,
        **experts,
        **lora,
        "seq_len": case.seq_len,
        "micro_batch": case.micro_batch,
        "grad_accum": case.grad_accum,
        "dp": 1,
        "param_dtype": "fp32" if case.fp32_weights else "bf16",
        "recompute": "full" if case.recompute else "none",
        "flash_attention": case.flash,
        "peak_allocated_gib": round(peak_gib(MODELS[name], case), 3),
    }


if __name__ == "__main__":
    transformers.AttentionInterface.register("traced", flash)
    for name, shape in MODELS.items():
        for case in CASES:
            # Grouped expert products are bf16 only, and PEFT does not find fused experts by name.
            if not (shape[-1] and (case.fp32_weights or "up" in case.lora_targets)):
                print(json.dumps(row(name, case)), flush=True)
