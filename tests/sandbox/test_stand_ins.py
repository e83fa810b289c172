"""The stand-ins judge the extender, so they must reject what the real plugins would."""

import pytest

from extender.sandbox import nodes
from extender.sandbox.manifests import eventually, node_path, pod_path
from extender.sandbox.pods import pod

STAMP = "2026-03-09T14:05:00Z"
HAMI_LOCK = {"hami.io/mutex.lock": f"{STAMP},default,p"}
FUYAO_LOCK = {"vnpu/mutex.lock": f"{STAMP},default,p"}


async def bind_by_hand(sandbox, name, limits, assignment):
    await sandbox.create(pod(name, limits, schedulerName="nobody"))
    binding = {"metadata": {"name": name, "annotations": assignment}, "target": {"name": "a"}}
    await sandbox.post(f"{pod_path(name)}/binding", binding)


def hami(records):
    return {"nvidia.com/gpu": 1}, {"hami.io/vgpu-devices-to-allocate": records}


def ascend(runtime_info):
    records = {"hami.io/Ascend910B3-devices-to-allocate": "NPU-a-1,Ascend910B3,16384,0:;"}
    return {"huawei.com/Ascend910B3": 1}, {**records, "huawei.com/Ascend910B3": runtime_info}


def fuyao(records, phase="allocating"):
    assignment = {"huawei.com/vnpu-devices-to-allocate": records, "huawei.com/bind-phase": phase}
    return {"huawei.com/vnpu-number": 1}, assignment


def fuyao_gpu(records):
    marks = {
        "vgpu-devices-to-allocate": records,
        "vgpu-node": "a",
        "bind-phase": "allocating",
        "bind-time": "5",
    }
    return {"huawei.com/vgpu-number": 1}, {f"huawei.com/{key}": marks[key] for key in marks}


def mindcluster(chips):
    return {"huawei.com/Ascend910": 1}, {"huawei.com/Ascend910": chips, "predicate-time": "5"}


HAMI = [nodes.hami_nvidia_node("a", unhealthy=[7], annotations=HAMI_LOCK)]
ASCEND = [nodes.hami_ascend_node("a", annotations=HAMI_LOCK)]
FUYAO = [nodes.openfuyao_node("a", annotations=FUYAO_LOCK)]
FUYAO_GPU = [nodes.openfuyao_node("a", legacy=True, kind="GPU", annotations={"vxpu": STAMP})]
MINDCLUSTER = [nodes.mindcluster_node("a"), nodes.mindcluster_inventory("a", unhealthy=[7])]


@pytest.mark.parametrize(
    ("objects", "request_and_assignment", "device"),
    [
        (HAMI, hami("GPU-a-1,NVIDIA,1000,10:;"), "GPU-a-1"),
        (ASCEND, ascend('[{"UUID":"NPU-a-1","temp":"vir05_1c_16g"}]'), "NPU-a-1"),
        (FUYAO, fuyao("1,NPU-a-1,NPU,1024,10,0,:"), "NPU-a-1"),
        (FUYAO_GPU, fuyao_gpu("1,GPU-a-1,GPU,1024,10,0:"), "GPU-a-1"),
        (MINDCLUSTER, mindcluster("Ascend910-1"), "Ascend910-1"),
    ],
)
async def test_a_right_assignment_starts_the_pod_and_frees_the_lock(
    sandbox, objects, request_and_assignment, device
):
    await sandbox.create(*objects)

    await bind_by_hand(sandbox, "p", *request_and_assignment)

    await sandbox.running("p")
    assert sandbox.kubelets.accepted == {"default/p": [device]}
    assert await sandbox.locks() == {}


@pytest.mark.parametrize(
    ("objects", "request_and_assignment", "why"),
    [
        (HAMI, hami("GPU-a-7,NVIDIA,1000,10:;"), "unhealthy"),
        (HAMI, hami("GPU-b-0,NVIDIA,1000,10:;"), "no device"),
        (HAMI, hami(";GPU-a-1,NVIDIA,1000,10:;"), "in slot 1"),
        (HAMI, hami("GPU-a-1,NVIDIA,1,1:GPU-a-2,NVIDIA,1,1:;"), "asked for 1"),
        ([nodes.hami_nvidia_node("a")], hami("GPU-a-1,NVIDIA,1,1:;"), "no binding pod"),
        (ASCEND, ascend("[]"), "uncut"),
        (FUYAO, fuyao("1,NPU-a-1,GPU,1024,10,0,:"), "cannot read"),
        (FUYAO, fuyao("0,NPU-a-1,NPU,1024,10,0,:"), "is chip 1"),
        (FUYAO, fuyao("1,NPU-a-1,NPU,1024,10,0,:", phase=""), "not allocating"),
        ([nodes.openfuyao_node("a")], fuyao("1,NPU-a-1,NPU,1024,10,0,:"), "names no pod"),
        (FUYAO_GPU, fuyao_gpu("1,GPU-a-1,GPU,1024,10,0,:"), "cannot read"),
        (MINDCLUSTER, mindcluster("Ascend910-7"), "healthy"),
        (MINDCLUSTER, mindcluster("Ascend910-0,Ascend910-1"), "lists 1 chips"),
    ],
)
async def test_a_wrong_assignment_fails_the_pod(sandbox, objects, request_and_assignment, why):
    await sandbox.create(*objects)

    await bind_by_hand(sandbox, "p", *request_and_assignment)

    assert why in await eventually(lambda: sandbox.kubelets.rejected.get("default/p"))


async def test_a_pod_bound_under_the_lock_of_another_is_rejected(sandbox):
    await sandbox.create(*HAMI, pod("p", schedulerName="nobody"))

    await bind_by_hand(sandbox, "q", *hami("GPU-a-1,NVIDIA,1000,10:;"))

    why = await eventually(lambda: sandbox.kubelets.rejected.get("default/q"))
    assert why == "would be given the devices of default/p"


async def test_a_deleted_pod_goes(sandbox):
    await sandbox.create(nodes.node("a"), pod("p", node="a"))
    await sandbox.running("p")

    await sandbox.delete(pod_path("p"), grace_seconds=3600)

    async def gone():
        return await sandbox.pods() == []

    assert await eventually(gone)


async def test_handshakes_are_renewed_except_on_silent_nodes(sandbox):
    key, old = "huawei.com/node-vnpu-handshake", "Reported_2020.01.01 00:00:00"
    await sandbox.create(*(nodes.openfuyao_node(name, annotations={key: old}) for name in "ab"))
    sandbox.kubelets.behaviour.silent_nodes.add("b")

    await sandbox.kubelets.report()

    stamps = [(await sandbox.get(node_path(name)))["metadata"]["annotations"][key] for name in "ab"]
    assert stamps[0] > old == stamps[1]
