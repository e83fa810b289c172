from extender.api import scene as api
from extender.sandbox import nodes, pods
from extender.training.spec import read_spec
from extender.v1 import scene_pb2 as pb
from tests.offline import GPU, LLAMA_8B


def pending(live, *waiting):
    for pod in waiting:
        live.put(pod)
        assert live.passing(pod) == []
    return api.list_pending(pb.ListPendingRequest(), live.replica).jobs


def job(name, size, spec):
    return pods.job_pods(pods.indexed_job(name, size, {GPU: 8}, training=spec))


def test_nothing_waits_in_an_empty_cluster(live):
    assert pending(live) == []


def test_an_oversized_job_gets_a_layout_for_the_devices_that_it_asks_for(live):
    live.put(nodes.stock_nvidia_node("a"), nodes.stock_nvidia_node("b"), nodes.stock_amd_node("c"))
    spec = {"model": "llama-3.1-8b", "seqLen": 8192, "parallelism": {"dp": 16}}

    [waiting] = pending(live, *job("big", 2, spec))

    assert (waiting.name, waiting.pods) == ("default/big", ["default/big-0", "default/big-1"])
    assert "exceeding the 79 GiB usable on H100" in waiting.reasons[0].text
    [advice] = waiting.would_fit
    assert advice.startswith("would fit with ") and advice.endswith("on H100")
    assert (waiting.workbench.device, read_spec(waiting.workbench.spec).devices) == (
        "h100-80gb",
        16,
    )


def test_a_pod_with_no_room_is_told_what_is_idle(live):
    live.put(nodes.stock_nvidia_node("a"), nodes.stock_nvidia_node("b"))
    live.put(pods.pod("x", {GPU: 3}, node="a"), pods.pod("y", {GPU: 5}, node="b"))

    [waiting] = pending(live, pods.pod("wide", {GPU: 8}))

    assert [(reason.text, reason.nodes) for reason in waiting.reasons] == [
        ("devices are in use", 2)
    ]
    assert waiting.would_fit == ["8 idle H100, at most 5 on one node"]
    assert not waiting.HasField("workbench")


def test_a_job_with_too_few_nodes_is_offered_fewer_replicas(live):
    live.put(*(nodes.stock_nvidia_node(f"n{n}", rack=f"r{n // 2}") for n in range(3)))
    [first, *_] = job("wide", 4, {**LLAMA_8B, "globalBatch": 64, "parallelism": {"dp": 32}})
    live.put(first)
    live.passing(first, ["absent"])

    [waiting] = api.list_pending(pb.ListPendingRequest(), live.replica).jobs

    # Three pods would be dp 24, which does not divide the batch.
    assert waiting.would_fit == [
        "24 idle H100, enough for 3 pods of 8, at most 2 in one rack",
        "would fit there with dp 16, as 2 pods",
    ]
