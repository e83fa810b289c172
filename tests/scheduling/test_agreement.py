"""Filter, prioritize and bind agree, on odd pods and on nodes of mixed devices."""

import json
from random import Random

import pytest

from extender.sandbox import nodes
from extender.sandbox.pods import container, pod
from extender.scheduling.reasons import Reason
from tests.dialects.reading import World, templates
from tests.offline import GPU, GPU_CORES, GPU_MEMORY, LLAMA_8B

C, VNPU = "huawei.com/Ascend910C", "huawei.com/vnpu"
COUNTS = [1, 1, 1, 1, 2, 2, 3, 4, 8, 10, 0, 4096]
MIB = [0, 1, 3000, 8000, 16384, 30000, 60000, 999_999]
PERCENT = [0, 10, 25, 50, 100]
HAMI_WISHES = {
    "hami.io/gpu-scheduler-policy": ["spread", "binpack", "mutex"],
    "hami.io/node-scheduler-policy": ["spread", "binpack"],
    "hami.io/device-scoring-weights": ["slot=1,core=0,memory=3"],
}
# By count resource: the slice resources, and the annotations, each with some values.
KINDS = {
    GPU: (
        {GPU_MEMORY: MIB, GPU_CORES: PERCENT, f"{GPU_MEMORY}-percentage": PERCENT},
        {
            **HAMI_WISHES,
            "nvidia.com/numa-bind": ["true"],
            "nvidia.com/use-gputype": ["A10", "H100"],
            "nvidia.com/nouse-gpuuuid": ["GPU-mixed-0,GPU-hami-1"],
        },
    ),
    C: ({f"{C}-memory": MIB}, {**HAMI_WISHES, f"{VNPU}-mode": ["hami-core"]}),
    f"{VNPU}-number": (
        {f"{VNPU}-cores": PERCENT, f"{VNPU}-memory.1Gi": [1, 16, 64]},
        {f"{VNPU}-mode": ["hard"], f"{VNPU}-soft-scheduler-policy": ["elastic", "best-effort"]},
    ),
    "huawei.com/Ascend910": ({}, {"distributed-job": ["true"]}),
}


def mixed_node(random):
    entries = [
        {
            "id": f"GPU-mixed-{index}",
            "index": index,
            "count": random.choice([0, 1, 3, 10]),
            "devcore": random.choice([0, 100, 200]),
            "numa": random.randrange(3),
            "health": random.random() < 0.9,
            **random.choice(
                [
                    {"type": "NVIDIA A10", "devmem": 23028},
                    {"type": "NVIDIA H100", "devmem": 81559},
                    {"type": "NVIDIA H100", "devmem": 81559, "mode": "mig"},
                    {},
                ]
            ),
        }
        for index in range(random.choice([0, 3, 8, 11]))
    ]
    registration = {"hami.io/node-nvidia-register": json.dumps(entries)}
    return nodes.hami_nvidia_node("mixed", annotations=registration)


def fleet(random):
    return [
        templates(),
        mixed_node(random),
        nodes.hami_nvidia_node("hami", devices=4, unhealthy=[2]),
        nodes.stock_nvidia_node("sliced", devices=2, resources={GPU: 8}),
        nodes.stock_nvidia_node("stock", unhealthy=[0]),
        nodes.hami_ascend_node("pairs", chip="Ascend910C", soft=True, unhealthy=[3]),
        nodes.openfuyao_node("soft", devices=3),
        nodes.openfuyao_node("hard", devices=3, mode="hard"),
        nodes.mindcluster_node("rings", chip="910ProB"),
        nodes.mindcluster_node("box", chip="910B2C", devices=16),
        nodes.mindcluster_node("a3", chip="Ascend910", devices=16, unhealthy=[5]),
        nodes.mindcluster_inventory("a3", devices=16, unhealthy=[5], network_unhealthy=[0]),
    ]


def odd_pod(random, name):
    def some(choices, chance):
        return {key: random.choice(of) for key, of in choices.items() if random.random() < chance}

    def containers(prefix, count, **fields):
        return [
            container(
                f"{prefix}{at}", {resource: random.choice(COUNTS), **some(sizes, 0.6)}, **fields
            )
            for at in range(count)
        ]

    resource = random.choice([GPU, *KINDS])
    sizes, wishes = KINDS[resource]
    early = containers("init", random.choice([0, 0, 0, 1]))
    early += containers("side", random.choice([0, 0, 0, 1]), restartPolicy="Always")
    random.shuffle(early)
    return pod(
        name,
        containers=containers("app", random.choice([1, 1, 1, 2, 3])),
        initContainers=early,
        annotations=some(wishes, 0.25),
        training={**LLAMA_8B, "parallelism": {}} if random.random() < 0.1 else None,
    )


@pytest.mark.parametrize("seed", range(4))
def test_bind_takes_a_pod_exactly_where_filter_passed_it_and_overfills_nothing(seed):
    random = Random(seed)
    world, running, bound = World(*fleet(random)), [], 0
    for number in range(160):
        asking = odd_pod(random, f"p{number}")
        verdicts = world.verdicts(asking)
        passing = [name for name, why in verdicts.items() if why is None]
        assert all(0 <= score <= 10 for score in world.scores(asking).values())
        for name in passing or [random.choice(list(verdicts))]:
            assumed = world.assume(asking, name)
            assert isinstance(assumed, Reason) == (name not in passing)
            view = world.cache.view(name)
            assert view.problems == ()
            for device in view.devices:
                assert device.used_memory_mib <= device.memory_mib
                assert device.used_cores <= device.cores
                assert device.used_slots <= device.slots * device.healthy
        if passing:
            world.cache.put_pod(assumed.pod)
            running.append(asking)
            bound += 1
        if running and random.random() < 0.1:
            world.delete(running.pop(random.randrange(len(running))))
        if random.random() < 0.05 and not world.cache.tenants_on("mixed"):
            world.put(mixed_node(random))
    assert bound >= 10
