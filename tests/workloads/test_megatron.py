import shlex
import subprocess

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.objects.pod import Pod
from extender.training.presets import PRESETS
from extender.workloads.shell import commands
from extender.workloads.training import training_of, why_not_judged

MODERN = (
    "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear "
    "--untie-embeddings-and-output-weights --hidden-dropout 0.0 --bf16"
)
MODEL = (
    "--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 "
    f"--group-query-attention --num-query-groups 8 --vocab-size 128256 {MODERN}"
)
RUN = "--seq-length 8192 --micro-batch-size 1 --global-batch-size 64 --tensor-model-parallel-size 2"
FLAGS = f"{MODEL} {RUN}"


def running(*command, args=(), **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    trainer = {"command": command, "args": args, "env": variables}
    return msgspec.convert({"spec": {"containers": [{"command": ["sleep", "1"]}, trainer]}}, Pod)


def script(text, **env):
    return running("/bin/bash", "-lc", text, **env)


def spec_of(flags, pods=1):
    pod = running("python", "pretrain_gpt.py", *shlex.split(flags))
    assert why_not_judged(pod, 8, pods) == ""
    return training_of(pod, 8, pods).spec


WAYS = {
    "command and args": running("torchrun", "--nproc_per_node=8", "x.py", args=FLAGS.split()),
    "equals signs": running("python", "x.py", *FLAGS.replace("layers 32", "layers=32").split()),
    "the last flag wins": script(f"python x.py --num-layers 2 {FLAGS}"),
    "kubernetes references": running(
        "python", "x.py", *FLAGS.replace("8192", "$(SEQ)").split(), BASE="8192", SEQ="$(BASE)"
    ),
    "several commands": script(f"set -e; cd /m && torchrun x.py {FLAGS} 2>&1 | tee log # --fp16"),
    "continued lines and CRLF": script("python x.py " + FLAGS.replace(" --", " \\\r\n --")),
    "environment": script("exec python x.py $MODEL ${RUN}", MODEL=MODEL, RUN=RUN),
    "variables": script(
        f'export A="{MODEL}"\nA="$A {RUN}"\necho $A --hidden-size 1\npython x.py $A'
    ),
    "arrays": script(f'A=(\n{MODEL} # shape\n)\nA+=({RUN})\ntorchrun x.py "${{A[@]}}"'),
    "defaults and arithmetic": script(
        "K=${K:-8}; python x.py " + FLAGS.replace("8192", "$(( K * 1024 ))")
    ),
    "a shell in a launcher": script(f"mpirun -np 8 bash -c 'python x.py {FLAGS}'"),
    "positional arguments": running("sh", "-c", 'python x.py "$@"', "sh", *FLAGS.split()),
    "the image's own shell": running(args=[f"python x.py {FLAGS}"]),
    "unknown values that do not matter": script(f"python x.py {FLAGS} --save $OUT/$(date +%s)"),
}


@pytest.mark.parametrize("pod", WAYS.values(), ids=WAYS)
def test_flags_are_found_however_they_are_passed(pod):
    training = training_of(pod, 8)

    assert training.spec == spec_of(FLAGS)
    assert (training.inferred, training.missing, training.doubtful) == (True, (), False)


def test_the_words_are_those_that_bash_passes():
    text = r"""A='x  y'; B="$A\"z"; C=(one "two" $A); N=4
    printf '%s\n' $A "$A" a\ b"${B}"'$A' ${C[@]} ${UNSET:-d e} $((N * (2 + 1) / 5)) \
      'it'"'"'s' "#not" # a comment"""
    printed = subprocess.run(["bash", "-c", text], capture_output=True, text=True, check=True)

    assert commands(["bash", "-c", text], ())[-1][2:] == printed.stdout.splitlines()


def test_the_flags_give_the_presets_parameters():
    deepseek = (
        "--num-layers 61 --hidden-size 7168 --ffn-hidden-size 18432 --num-attention-heads 128 "
        "--multi-latent-attention --q-lora-rank 1536 --kv-lora-rank 512 --qk-layernorm "
        "--num-experts 256 --moe-router-topk 8 --moe-ffn-hidden-size 2048 --vocab-size 129280 "
        "--moe-shared-expert-intermediate-size 2048 --moe-layer-freq '([0]*3+[1]*58)' "
        "--pipeline-model-parallel-size 16 --pipeline-model-parallel-layout 'Et*3|(tt|)*29,m|L' "
        f"--expert-model-parallel-size 32 --seq-length 4096 --micro-batch-size 1 {MODERN} "
        "--global-batch-size 4096"
    )
    spec = spec_of(deepseek, pods=64)

    assert spec_of(FLAGS).model.parameters == PRESETS["llama-3.1-8b"].parameters
    assert spec.model.parameters == pytest.approx(PRESETS["deepseek-v3"].parameters, rel=1e-6)
    assert (spec.parallelism.vpp, spec.parallelism.stage_layers) == (2, (5, *[4] * 13, 2, 2))


def test_what_is_not_stated_takes_megatrons_defaults():
    spec = spec_of(
        "--num-layers 24 --hidden-size 1024 --num-attention-heads 16 --seq-length 1024 "
        "--max-position-embeddings 1024 --micro-batch-size 4 --num-query-groups 2"
    )
    model = spec.model

    assert (model.tied, model.mlp, model.ffn, model.dropout) == (True, "gelu", 4096, 0.1)
    assert (model.kv_heads, model.positions, spec.precision) == (16, 1024, "fp32")
    assert (spec.microbatches, spec.parallelism.sequence_parallel) == (1, False)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--recompute-activations", {"recompute": "selective"}),
        (
            "--recompute-granularity selective --recompute-modules mlp layernorm",
            {"recompute": "selective", "recompute_modules": ("mlp", "layernorm")},
        ),
        (
            "--recompute-granularity full --recompute-method block --recompute-num-layers 0",
            {"recompute": "full", "recompute_layers": 0},
        ),
        ("--checkpoint-activations", {"recompute": "full"}),
        (
            "--moe-layer-recompute",
            {"recompute": "selective", "recompute_modules": ("core_attn", "moe")},
        ),
        ("--use-distributed-optimizer", {"zero": 1}),
        ("--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads", {"zero": 2}),
        (
            "--context-parallel-size 2 --cp-comm-type a2a",
            {"cp": 2, "dp": 2, "cp_kind": "all-to-all"},
        ),
        (
            "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 2",
            {"pp": 4, "dp": 1, "vpp": 4},
        ),
        (
            "--pipeline-model-parallel-size 4 --decoder-last-pipeline-num-layers 5",
            {"pp": 4, "dp": 1, "stage_layers": (9, 9, 9, 5)},
        ),
        ("--cross-entropy-loss-fusion --fp8-format hybrid", {"loss": "fused-native", "fp8": True}),
    ],
)
def test_a_flag_sets_its_key(flags, expected):
    assert spec_of(f"{FLAGS} {flags}") == spec_of(FLAGS).varied(**expected)


def test_torchrun_gives_the_size():
    assert training_of(script(f"torchrun --nnodes 4 x.py {FLAGS}"), 8).spec.devices == 32


def test_a_reading_says_what_it_could_not_find():
    training = training_of(
        script(f"python x.py {FLAGS.replace('--vocab-size 128256', '')} $MORE"), 8
    )

    assert training.missing == ("the flags in $MORE", "--vocab-size (taken as 32,000)")
    assert training.doubtful


def test_a_flag_whose_saving_is_not_counted_is_named_and_rules_out_a_refusal():
    training = training_of(script(f"python x.py {FLAGS} --cpu-offloading-num-layers 20"), 8)

    assert training.missing == ("what --cpu-offloading-num-layers does to memory",)
    assert training.doubtful


def test_an_unknown_number_of_nodes_is_not_taken_for_one():
    training = training_of(
        script(f"torchrun --nnodes $N x.py {FLAGS} --use-distributed-optimizer"), 8
    )

    assert (training.pods, training.doubtful) == (0, True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"python x.py {RUN}", "could not find --num-layers, --hidden-size, --num-attention-heads"),
        ("python pretrain_gpt.py $ARGS", "--micro-batch-size, the flags in $ARGS"),
        (f"python x.py {FLAGS} --seq-length $S", "the value of --seq-length, which is $S"),
        (
            f"L=2; if [ -n $BIG ]; then L=80; fi; python x.py {FLAGS} --num-layers $L",
            "the value of --num-layers",
        ),
        (
            f"L=2; [ -n $BIG ] || L=80; python x.py {FLAGS} --num-layers $L",
            "the value of --num-layers",
        ),
        (f"python x.py {FLAGS} --tensor-model-parallel-size 3", "tp 3 does not divide"),
        (f"python x.py {FLAGS} --pipeline-model-parallel-size 3", "32 layers do not divide"),
        (f"python x.py {FLAGS} --hybrid-override-pattern M", "is not modelled"),
        ("pretrain_gpt.py " + "$(" * 10_000, "too long to follow"),
        ("A=pretrain_gpt.py;" + "A=$A$A;" * 60, "expands to more than"),
        (f"python x.py {FLAGS} " + "x" * 100_000, "exceed"),
    ],
)
def test_a_reading_that_cannot_be_judged_gives_a_reason_and_never_raises(text, reason):
    assert training_of(script(text), 8) is None
    assert reason in why_not_judged(script(text), 8)


PIECES = st.sampled_from(
    [
        *FLAGS.split(),
        *("'", '"', "(", ")", "${", "}", "$((", "))", "$A", "A=", "A+=(", ";", "|", "\\", "`", "$"),
        *("#", "if", "fi", "-c", "0", "-1", "1e9", "[1]*999999", "\0"),
        *("\n", "--num-experts", "--moe-layer-freq", "--pipeline-model-parallel-size", "--nnodes"),
        *("--pipeline-model-parallel-layout", "--num-layers-per-virtual-pipeline-stage"),
    ]
)


@given(st.lists(PIECES, max_size=12), st.sampled_from(["", " "]))
def test_any_command_is_either_judged_or_explained(pieces, between):
    pod = script(f"python pretrain_gpt.py {FLAGS} {between.join(pieces)}")

    assert (training_of(pod, 8) is None) == bool(why_not_judged(pod, 8))
