import pytest

from extender.sandbox.nodes import node, volcano_vgpu_node
from extender.sandbox.pods import pod
from extender.sandbox.volcano import volcano_job
from tests.volcano.calls import TOO_BIG, WHOLE, a10, called, h100, task_info

ABSTAIN, REJECT = 0, -1
OWNER = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "job", "uid": "1"}
SMALL = (a10("small"), node("no-devices"))


async def vote(world):
    group = {"metadata": {"ownerReferences": [OWNER]}}
    call = {"job": {"Namespace": "default", "Tasks": {}, "PodGroup": group}}
    return (await world.call("jobEnqueueable", call))["status"]


def job(limits=WHOLE, training=TOO_BIG, **options):
    return volcano_job("job", 2, limits, training=training, **options)


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ((*SMALL, job()), "1 node(s): needs"),
        ((*SMALL, h100("large"), job(nodeSelector={"size": "small"})), "usable on A10"),
        ((h100("large", devices=4), job()), "too few devices"),
        ((h100("large"), job(training={"modle": "x"})), "model"),
    ],
)
async def test_a_job_that_can_never_fit_is_kept_out_and_listed_as_waiting(objects, said):
    async with called(*objects) as world:
        assert await vote(world) == REJECT

        kind, name, reason, message = world.events[0]
        assert (kind, name, reason) == ("Job", "job", "NeverFits") and said in message
        assert [view.pod.job for view in world.scheduler.waiting()] == ["default/job"]
        assert world.woken() == []
        world.wait(60)
        assert world.scheduler.waiting() == []


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param((*SMALL, h100("large"), job()), id="it fits"),
        pytest.param((h100("a"), pod("other", WHOLE, node="a"), job()), id="busy"),
        pytest.param((*SMALL, h100("large", unhealthy=[0]), job()), id="awaiting repair"),
        pytest.param((*SMALL, job(training=None)), id="no spec"),
        pytest.param(SMALL, id="the Job cannot be read"),
        pytest.param((*SMALL, job(nodeSelector={"size": "large"})), id="its pool is at zero"),
        pytest.param((node("no-devices"), job()), id="no accelerators yet"),
        pytest.param(
            (*SMALL, job(annotations={"xpu-extender.io/memory-check": "warn"})), id="only warn"
        ),
        pytest.param((volcano_vgpu_node("a"), job({"volcano.sh/vgpu-number": 8})), id="vGPU"),
    ],
)
async def test_otherwise_we_abstain(objects):
    async with called(*objects) as world:
        assert await vote(world) == ABSTAIN
        assert world.events == []


async def test_we_abstain_where_an_autoscaler_may_add_other_kinds_of_node():
    async with called(*SMALL, job(), dialects={"volcano": {"scalesFromZero": True}}) as world:
        assert await vote(world) == ABSTAIN


async def test_another_kind_of_workload_is_judged_by_its_pods():
    trainer = pod("trainer", WHOLE, training=TOO_BIG, schedulerName="volcano")
    async with called(*SMALL, trainer) as world:
        call = {"job": {"Tasks": {"uid": task_info(trainer)}, "PodGroup": None}}

        assert await world.call("jobEnqueueable", call) == {"status": REJECT}
        assert world.events[0][:3] == ("Pod", "trainer", "NeverFits")
