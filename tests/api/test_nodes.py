import asyncio
import os
import signal

import pytest

from extender.sandbox import nodes, pods
from extender.v1.nodes_pb2 import GetNodeDevicesRequest


def ascend_pod(name, node, index, memory_mib, cores, vid):
    record = f"{index},{nodes.device_id(node, index, 'NPU')},NPU,{memory_mib},{cores},{vid},:"
    limits = {"huawei.com/vnpu-number": 1}
    annotations = {"huawei.com/vnpu-ids-new": record, "huawei.com/vnpu-node": node}
    return pods.pod(name, limits, node=node, annotations=annotations)


async def devices(served, node):
    return (await served.call("GetNodeDevices", node=node))["devices"]


async def names(served, **request):
    return [node["name"] for node in (await served.call("ListNodes", **request))["nodes"]]


async def test_a_device_in_use_is_returned_with_every_field(served):
    served.put(nodes.openfuyao_node("a", devices=1), ascend_pod("p", "a", 0, 8192, 6, vid=2))

    (device,) = await devices(served, "a")

    assert device == {
        "index": 0,
        "id": "NPU-a-0",
        "node": "a",
        "kind": "NPU",
        "model": "NPU-ASCEND-910B3",
        "healthy": True,
        "cores": 100,
        "memoryMib": 65536,
        "slots": 20,
        "usedCores": 6,
        "usedMemoryMib": 8192,
        "usedVids": "4",
        "inUse": True,
        "numa": 0,
        "maker": "Huawei",
        "resource": "huawei.com/vnpu-number",
        "usableBytes": served.cache.view("a").devices[0].usable_bytes,
        "usedSlots": 1,
        "cordoned": False,
        "fault": "",
        "slices": [{"pod": "default/p", "memoryMib": 8192, "cores": 6, "vid": 2, "certain": True}],
    }


async def test_idle_and_full_devices_keep_their_own_indexes(served):
    served.put(
        nodes.hami_nvidia_node("b", devices=2),
        pods.hami_pod("p", "b", ["GPU-b-1"], nodes.H100_MIB, cores=100),
    )

    assert [
        (each["index"], each["numa"], each["inUse"], each["usedMemoryMib"], each["usedCores"])
        for each in await devices(served, "b")
    ] == [(0, 0, False, 0, 0), (1, 1, True, nodes.H100_MIB, 100)]


async def test_an_unhealthy_device_is_returned_still_unhealthy(served):
    served.put(nodes.hami_nvidia_node("c", devices=1, unhealthy=[0]))

    assert [each["healthy"] for each in await devices(served, "c")] == [False]


async def test_an_unknown_node_has_no_devices_and_the_miss_leaves_no_trace(served):
    assert await devices(served, "z") == []
    served.put(nodes.hami_nvidia_node("a"))
    generation = served.cache.generation

    assert await served.call("GetNodeDevices", node="z") == {"devices": []}
    assert not (await served.stub.GetNodeDevices(GetNodeDevicesRequest(node="z"))).devices
    assert (served.cache.generation, await names(served, all=True)) == (generation, ["a"])


@pytest.mark.parametrize("size", [63, 64, 2**31, 10**30, -1])
async def test_absurd_figures_in_one_pods_annotation_break_no_reader(served, size):
    served.put(
        nodes.openfuyao_node("a"),
        nodes.hami_nvidia_node("b"),
        nodes.hami_nvidia_node("c", memory_mib=size),
        ascend_pod("vid", "a", 0, 1024, 1, vid=size),
        pods.hami_pod("memory", "b", ["GPU-b-0"] * 2, size, cores=size),
    )

    for name in "abc":
        await devices(served, name)
    assert await names(served, all=True) == ["a", "b", "c"]
    assert (await served.probes.get("/metrics")).status == 200


async def test_a_node_is_listed_with_its_place_its_use_and_its_problems(served):
    served.put(
        nodes.hami_nvidia_node("a", devices=4, memory_mib=1000, unhealthy=[3], rack="r", block="b"),
        pods.hami_pod("p", "a", ["GPU-a-0"], 300),
    )

    assert (await served.call("ListNodes"))["nodes"] == [
        {
            "name": "a",
            "groups": [
                {
                    "resource": "nvidia.com/gpu",
                    "dialect": served.cache.view("a").devices[0].dialect,
                    "kind": "GPU",
                    "model": nodes.H100,
                    "devices": 4,
                    "open": 3,
                    "free": 2,
                    "memoryMib": 4000,
                    "usedMemoryMib": 300,
                }
            ],
            "domain": "",
            "rack": "b/r",
            "block": "b",
            "zone": "",
            "unschedulable": False,
            "pods": 1,
            "fabric": "unknown",
            "slow": False,
            "problems": ["device 3: unhealthy"],
        }
    ]


async def test_the_list_is_narrowed_by_labels_and_to_accelerator_nodes(served):
    served.put(
        nodes.hami_nvidia_node("b", rack="1"),
        nodes.stock_nvidia_node("a", rack="2"),
        nodes.hami_nvidia_node("damaged", annotations={"hami.io/node-nvidia-register": "[{"}),
        nodes.node("plain", rack="1"),
    )

    assert await names(served) == ["a", "b", "damaged"]
    assert await names(served, labels={"xpu-extender.io/rack": "1"}, all=True) == ["b", "plain"]


async def test_f26_a_reply_is_never_older_than_its_call_nor_half_updated(served):
    served.put(*(nodes.hami_nvidia_node(f"n{n}", devices=2) for n in range(300)))

    async def bind_and_look(n):
        await asyncio.sleep(n / 500)
        served.put(pods.hami_pod(f"p{n}", f"n{n}", [f"GPU-n{n}-0", f"GPU-n{n}-1"], 100))
        listed = {node["name"]: node for node in (await served.call("ListNodes"))["nodes"]}
        assert len(listed) == 300
        assert listed[f"n{n}"]["pods"] == 1
        for node in listed.values():
            assert node["groups"][0]["usedMemoryMib"] == 200 * node["pods"]

    await asyncio.gather(*map(bind_and_look, range(12)))
    served.cache.delete_node("n7")

    assert "n7" not in await names(served)


async def test_calls_that_give_up_while_the_replica_is_fed_lose_no_node(served):
    served.put(*(nodes.hami_nvidia_node(f"n{n}") for n in range(600)))
    for milliseconds in (1, 3, 10, 30):
        await served.post("ListNodes", json={}, headers={"Connect-Timeout-Ms": str(milliseconds)})

    assert len(await names(served)) == 600


async def test_a_killed_replica_is_rebuilt_for_the_next_call(served):
    served.put(nodes.hami_nvidia_node("a"))
    await names(served)
    pid = served.api.reader.pid
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    assert await asyncio.gather(names(served), names(served)) == [["a"], ["a"]]
