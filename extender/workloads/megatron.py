"""A spec from the Megatron flags in a container's command line. Defaults are Megatron's."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from extender.errors import BadInput
from extender.objects.pod import Pod
from extender.training.keys import count
from extender.training.spec import Spec, spec_from_mapping
from extender.workloads.shell import MAX_CHARACTERS, UNKNOWN, calculate, commands

# The smallest vocabulary in common use, so that a guess never causes a refusal.
ASSUMED_VOCABULARY = 32_000

_SIGNS = ("--tensor-model-parallel-size", "--num-attention-heads", "pretrain_gpt.py")
# These differ between a job's pods and say nothing of its memory.
_PER_POD = {"RANK", "NODE_RANK", "PET_NODE_RANK", "VC_TASK_INDEX", "VK_TASK_INDEX"}
_REQUIRED = (
    ("--num-layers", "--encoder-num-layers"),
    ("--hidden-size",),
    ("--num-attention-heads",),
    ("--seq-length", "--encoder-seq-length"),
    ("--micro-batch-size",),
)
_NOT_MODELLED = (
    "--hybrid-override-pattern",
    "--hybrid-layer-pattern",
    "--heterogeneous-layers-config-path",
    "--linear-attention-freq",
    "--decoder-seq-length",
    "--yaml-cfg",
)
# These move memory by an amount that the spec has no key for.
_UNCOUNTED = (
    "--cpu-offloading-num-layers",
    "--fine-grained-activation-offloading",
    "--num-distributed-optimizer-instances",
    "--optimizer-offload-fraction",
    "--recompute-activation-function",
    "--swap-attention",
    "--swap-optimizer",
    "--lora-r",
)
_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NPU_ALLOC_CONF")
# Flags that take no value, so that an unknown word after one may hide more flags.
_SWITCH = re.compile(r"--(use|no|disable|overlap|untie)-.*|--(bf16|fp16|swiglu|sequence-parallel)")
_SHARDING = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_NUMBER = count(1 << 30, least=0)


class CommandLine(NamedTuple):
    argv: tuple[str, ...]
    env: tuple[tuple[str, str], ...]


class Reading(NamedTuple):
    spec: Spec  # dp is open, as in Megatron
    nodes: int | None  # from the launcher's options; 0 if there is no such option, None if unknown
    missing: tuple[str, ...]
    doubtful: bool  # flags may be hidden from us, or have effects that we do not count


def megatron_command(pod: Pod) -> CommandLine | None:
    """The first container's that looks like Megatron's. Quick, as every plain pod comes here."""
    for container in pod.spec.containers:
        argv = container.command + container.args
        text = " ".join((*argv, *[item.value for item in container.env]))
        if any(sign in text for sign in _SIGNS):
            if len(text) > 2 * MAX_CHARACTERS:
                raise BadInput(f"its command and environment exceed {2 * MAX_CHARACTERS:,} bytes")
            env = ((item.name, item.value) for item in container.env if item.name not in _PER_POD)
            return CommandLine(argv, tuple(env))
    return None


def read_command(line: CommandLine) -> Reading:
    """Raises `BadInput` with what could not be found, or what Megatron itself would refuse."""
    flags = max(map(_Flags, commands(*line) or [[]]), key=_Flags.relevance)
    if absent := [names[0] for names in _REQUIRED if not flags.has(*names)]:
        raise BadInput(f"could not find {', '.join(absent + flags.hidden)}")
    if unsupported := [name for name in _NOT_MODELLED if flags.has(name)]:
        raise BadInput(f"{unsupported[0]} is not modelled")
    env = dict(line.env)
    model = _model(flags)
    mapping = {"model": model, "parallelism": _parallelism(flags, model["layers"])}
    spec = spec_from_mapping(mapping | _training(flags, env) | _recompute(flags))
    missing = list(dict.fromkeys(flags.hidden))
    missing += [f"what {name} does to memory" for name in _UNCOUNTED if flags.has(name)]
    doubtful = bool(missing)
    if not flags.has("--padded-vocab-size", "--vocab-size"):
        missing.append(f"--vocab-size (taken as {ASSUMED_VOCABULARY:,})")
    nodes = (flags.values.get("--nnodes") or flags.values.get("--num_nodes") or ["0"])[0]
    known_nodes = int(nodes) if re.fullmatch("[0-9]{1,5}", nodes) else None
    return Reading(spec, known_nodes, tuple(missing), doubtful)


class _Flags:
    """As argparse reads them: the last of a repeated flag counts."""

    def __init__(self, words: Sequence[str]) -> None:
        self.values: dict[str, list[str]] = {}
        self.hidden: list[str] = []
        self._echoed = words[:1] in (["echo"], ["printf"])
        name, in_script = "", False
        for word in words:
            if word.startswith("--"):
                name, _, value = word.partition("=")
                self.values[name] = [value] if value else []
            elif word.endswith(".py"):
                name, in_script = "", True
            elif name and not self.values[name] and not _SWITCH.fullmatch(name):
                self.values[name].append(word)
            elif word.startswith(UNKNOWN):
                if in_script and len(self.hidden) < 5:
                    self.hidden.append(f"the flags in {word.replace(UNKNOWN, '')[:40]}")
            elif name:
                self.values[name].append(word)

    def relevance(self) -> tuple[bool, int, int]:
        required = sum(self.has(*names) for names in _REQUIRED)
        return required > 0 and not self._echoed, required, len(self.hidden)

    def has(self, *names: str) -> bool:
        return any(name in self.values for name in names)

    def words(self, name: str) -> list[str]:
        words = self.values.get(name, [])
        if any(UNKNOWN in word or word.startswith("$") for word in words[:1]):
            source = words[0].replace(UNKNOWN, "")[:40]
            raise BadInput(f"could not find the value of {name}, which is {source}")
        return words

    def word(self, name: str, default: str = "") -> str:
        return next(iter(self.words(name)), default)

    def number(self, *names: str, default: int = 0) -> int:
        stated = (int(_NUMBER(self.word(name), name)) for name in names if name in self.values)
        return next(stated, default)


def _model(flags: _Flags) -> dict[str, Any]:
    hidden, heads = flags.number("--hidden-size"), flags.number("--num-attention-heads")
    gated = flags.has("--swiglu", "--quick-geglu")
    usual_ffn = 8 * hidden // 3 // 64 * 64 if flags.has("--swiglu") else 4 * hidden
    learned = flags.word("--position-embedding-type", "learned_absolute") == "learned_absolute"
    learned &= not flags.has("--use-rotary-position-embeddings", "--no-position-embedding")
    grouped = flags.has("--group-query-attention")
    qkv_bias = "qkv" if flags.has("--add-qkv-bias") else "none"
    model = {
        "name": "from-flags",
        "layers": flags.number(*_REQUIRED[0]),
        "hidden": hidden,
        "ffn": flags.number("--ffn-hidden-size", default=usual_ffn),
        "heads": heads,
        "kvHeads": flags.number("--num-query-groups", default=1) if grouped else heads,
        "headDim": flags.number("--kv-channels") or None,
        "vocab": flags.number("--padded-vocab-size", "--vocab-size", default=ASSUMED_VOCABULARY),
        "tied": not flags.has("--untie-embeddings-and-output-weights"),
        "mlp": "swiglu" if gated else "gelu",
        "positions": flags.number("--max-position-embeddings") if learned else 0,
        "dropout": flags.word("--hidden-dropout", "0.1"),
        "norm": flags.word("--normalization", "LayerNorm"),
        "qkNorm": flags.has("--qk-layernorm") and not flags.has("--multi-latent-attention"),
        "bias": qkv_bias if flags.has("--disable-bias-linear") else "all",
        "gatedAttention": flags.has("--attention-output-gate"),
        "mtpLayers": flags.number("--mtp-num-layers"),
    }
    if flags.has("--multi-latent-attention"):
        model |= {
            "kvHeads": heads,
            "headDim": flags.number("--qk-head-dim", "--qk-nope-head-dim", default=128),
            "ropeDim": flags.number("--qk-pos-emb-head-dim", "--qk-rope-head-dim", default=64),
            "vHeadDim": flags.number("--v-head-dim", default=128),
            "qLoraRank": flags.number("--q-lora-rank"),
            "kvLoraRank": flags.number("--kv-lora-rank", default=32),
        }
    return model | _experts(flags) if flags.number("--num-experts") else model


def _experts(flags: _Flags) -> dict[str, Any]:
    pattern = calculate("".join(flags.words("--moe-layer-freq")) or "1")
    if pattern is None:
        raise BadInput("could not read --moe-layer-freq")
    if isinstance(pattern, list):
        dense = pattern.index(1) if 1 in pattern else len(pattern)
        every = round((len(pattern) - dense) / max(pattern.count(1), 1)) or 1
        dense = 0 if dense < every else dense
    else:
        # MindSpeed writes -1 for every layer, and counts the dense ones apart.
        dense, every = flags.number("--first-k-dense-replace"), max(pattern, 1)
    return {
        "experts": flags.number("--num-experts"),
        "topK": flags.number("--moe-router-topk", default=2),
        "expertFfn": flags.number("--moe-ffn-hidden-size", "--moe-intermediate-size") or None,
        "sharedFfn": flags.number("--moe-shared-expert-intermediate-size"),
        "denseLayers": dense,
        "moeEvery": every,
    }


def _parallelism(flags: _Flags, layers: int) -> dict[str, Any]:
    zero = int(flags.has("--use-distributed-optimizer"))
    if flags.has("--use-torch-fsdp2"):
        zero = 3
    elif flags.has("--use-megatron-fsdp", "--use-custom-fsdp"):
        zero = _SHARDING.get(flags.word("--data-parallel-sharding-strategy"), 3)
    elif flags.has("--deepspeed"):
        raise BadInput("--deepspeed keeps the sharding in a file that we cannot see")
    layout = {
        "tp": flags.number("--tensor-model-parallel-size", default=1),
        "cp": flags.number("--context-parallel-size", default=1),
        "ep": flags.number("--expert-model-parallel-size", default=1),
        "etp": flags.number("--expert-tensor-parallel-size") or None,
        "zero": zero,
        "sequenceParallel": flags.has("--sequence-parallel"),
        "cpKind": flags.word("--cp-comm-type", "p2p"),
        "order": "tp-cp-pp-dp" if flags.has("--use-tp-pp-dp-mapping") else None,
        "reshardAfterForward": False
        if flags.has("--torch-fsdp2-no-reshard-after-forward")
        else None,
    }
    pp = flags.number("--pipeline-model-parallel-size", default=1)
    return layout | {"pp": pp} | (_pipeline(flags, layers, pp) if 1 < pp <= layers + 2 else {})


def _pipeline(flags: _Flags, layers: int, pp: int) -> dict[str, Any]:
    if text := flags.word("--pipeline-model-parallel-layout"):
        chunks = _layout_chunks(text)
        stages = [sum(chunks[stage::pp]) for stage in range(pp)]
        return {"vpp": max(len(chunks) // pp, 1), "stageLayers": stages}
    embedding = int(flags.has("--account-for-embedding-in-pipeline-split"))
    loss = int(flags.has("--account-for-loss-in-pipeline-split"))
    ends = {
        stage: flags.number(name)
        for stage, name in (
            (0, "--decoder-first-pipeline-num-layers"),
            (pp - 1, "--decoder-last-pipeline-num-layers"),
        )
        if flags.has(name)
    }
    slots = layers + embedding + loss - sum(ends.values())
    each, extra = divmod(slots, pp - len(ends)) if pp > len(ends) else (0, slots)
    if extra or slots < 0:
        raise BadInput(f"{slots} layers do not divide among {pp - len(ends)} pipeline stages")
    stages = [ends.get(stage, each) for stage in range(pp)]
    stages[0] -= embedding
    stages[-1] -= loss
    per_chunk = flags.number("--num-layers-per-virtual-pipeline-stage")
    vpp = each // per_chunk if per_chunk else flags.number("--num-virtual-stages-per-pipeline-rank")
    return {"vpp": vpp or 1, "stageLayers": stages if len(set(stages)) > 1 else None}


def _layout_chunks(text: str) -> list[int]:
    """Layers in each chunk of a layout such as `Et*3|(tt|)*29,m|L`."""
    text = text[:1000].replace(",", "")
    for repeated in (r"\(([^()]{1,16})\)\*(\d{1,3})", r"([^()])\*(\d{1,3})"):
        text = re.sub(repeated, lambda match: match[1] * int(match[2]), text)[:4000]
    return [chunk.count("t") for chunk in text.split("|")]


def _recompute(flags: _Flags) -> dict[str, Any]:
    # Older versions and their forks ask for full recompute with --checkpoint-activations.
    unstated = "full" if flags.has("--checkpoint-activations") else "none"
    granularity = flags.word("--recompute-granularity", unstated)
    if flags.has("--recompute-activations", "--moe-layer-recompute") or granularity == "selective":
        modules = flags.words("--recompute-modules") or ["core_attn"]
        modules = modules + ["moe"] * flags.has("--moe-layer-recompute")
        return {
            "recompute": "selective",
            "recomputeModules": None if modules == ["core_attn"] else modules,
        }
    block = flags.word("--recompute-method") == "block" and granularity == "full"
    layers = flags.number("--recompute-num-layers") if block else None
    return {"recompute": granularity, "recomputeLayers": layers}


def _training(flags: _Flags, env: dict[str, str]) -> dict[str, Any]:
    precision = "bf16" if flags.has("--bf16") else "fp16" if flags.has("--fp16") else "fp32"
    aware = flags.has("--use-precision-aware-optimizer")
    small_gradients = flags.has("--grad-reduce-in-bf16") or (
        aware and flags.word("--main-grads-dtype") == "bf16"
    )
    gradients = "fp32" if flags.has("--accumulate-allreduce-grads-in-fp32") else None
    small_moments = aware and flags.word("--exp-avg-sq-dtype", "fp32") != "fp32"
    loss = f"fused-{flags.word('--cross-entropy-fusion-impl', 'native')}"
    engine = flags.word("--transformer-impl", "transformer_engine") != "local"
    unfused = flags.word("--attention-backend") in ("unfused", "local")
    micro_batch = flags.number("--micro-batch-size")
    allocator = "".join(env.get(name, "") for name in _ALLOCATOR_VARIABLES)
    return {
        "framework": "megatron",
        "seqLen": flags.number(*_REQUIRED[3]),
        "microBatch": micro_batch,
        "globalBatch": flags.number("--global-batch-size") or None,
        "gradAccum": None if flags.has("--global-batch-size") else 1,
        "precision": precision,
        "masterWeights": precision != "fp32",
        "fp8": flags.has("--fp8-format"),
        "gradDtype": "bf16" if small_gradients else gradients,
        "optimizer": flags.word("--optimizer", "adam").removeprefix("dist_"),
        "optimizerDtype": "bf16" if small_moments else None,
        "offload": ["optimizer"] if flags.has("--optimizer-cpu-offload") else None,
        "transformerEngine": engine,
        "flashAttention": flags.has("--use-flash-attn") or (engine and not unfused),
        "loss": loss if flags.has("--cross-entropy-loss-fusion") else None,
        "vocabMultiple": flags.number("--make-vocab-size-divisible-by", default=128),
        "moeCapacity": flags.word("--moe-expert-capacity-factor") or None,
        "expandableSegments": "expandable_segments:True" in allocator,
    }
