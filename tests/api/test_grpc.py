import asyncio
import contextlib
import json
import re
import subprocess
from pathlib import Path

import grpc
import pytest
from google.protobuf.json_format import Parse, ParseDict
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from extender.api.methods import METHODS, SERVICE, Kind
from extender.sandbox import nodes, pods
from extender.sandbox.programs import fetch_program
from extender.v1.bandwidth_pb2 import AnalyzeBandwidthRequest
from extender.v1.nodes_pb2 import GetNodeDevicesRequest, ListNodesRequest
from extender.v1.pools_pb2 import ValidatePoolRequest
from extender.v1.scene_pb2 import WatchSceneRequest

MANUAL = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
EXAMPLES = dict(re.findall(r"^\| `(\w+)` \|.*\| `(\{.*\})` \|$", MANUAL, re.MULTILINE))


@pytest.fixture
async def grpcurl(served):
    program = await fetch_program("grpcurl")

    async def start(*arguments, flags=()):
        return await asyncio.create_subprocess_exec(
            program, "-plaintext", *flags, served.grpc_address, *arguments, stdout=subprocess.PIPE
        )

    return start


@pytest.fixture
def small_cluster(served):
    served.put(
        nodes.hami_nvidia_node("a", rack="r1", labels={"xpu-extender.io/pool": "train"}),
        pods.hami_pod("running", "a", ["GPU-a-0"], 8192),
        pods.pod("trainer-0", {"nvidia.com/gpu": 8}),
    )


async def test_grpcurl_lists_every_method_through_reflection(grpcurl):
    services, _ = await (await grpcurl("list")).communicate()
    methods, _ = await (await grpcurl("list", SERVICE.full_name)).communicate()

    assert {SERVICE.full_name, "grpc.health.v1.Health"} <= set(services.decode().split())
    assert set(methods.decode().split()) == {method.full_name for method in SERVICE.methods}


@pytest.mark.parametrize("name", METHODS)
async def test_grpcurl_calls_the_manuals_example_and_http_agrees(
    served, grpcurl, small_cluster, name
):
    assert name in EXAMPLES, "give the method a row in docs/api.md"
    call = await grpcurl(f"{SERVICE.full_name}/{name}", flags=["-d", EXAMPLES[name]])

    if METHODS[name].kind is Kind.STREAM:
        first = json.loads(await call.stdout.readuntil(b"\n}\n"))
        call.kill()
        await call.wait()
        assert first["whole"]
        return
    printed, _ = await call.communicate()
    over_http = await served.call(name, **json.loads(EXAMPLES[name]))

    assert call.returncode == 0
    reply_type = METHODS[name].response_type
    assert Parse(printed, reply_type()) == ParseDict(over_http, reply_type())
    assert json.loads(printed) or name == "ListPending"


async def test_errors_carry_their_code_and_message(served):
    async def failure(call):
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await call
        return caught.value.code().name, caught.value.details()

    garbage = served.channel.unary_unary(METHODS["ListNodes"].path)(b"\xff\xff")
    large = served.stub.GetNodeDevices(GetNodeDevicesRequest(node="a" * 2**20))

    assert (await failure(garbage))[0] == "INVALID_ARGUMENT"
    assert (await failure(large))[0] == "RESOURCE_EXHAUSTED"
    assert await failure(served.stub.ValidatePool(ValidatePoolRequest(pool="训练\n"))) == (
        "NOT_FOUND",
        "there is no pool '训练\\n'; pools: none",
    )
    served.loaded = False
    assert (await failure(served.stub.ListNodes(ListNodesRequest())))[0] == "UNAVAILABLE"


async def test_health_follows_the_cache(served):
    health = HealthStub(served.channel)
    served.loaded = False
    watch = health.Watch(HealthCheckRequest(service=SERVICE.full_name))

    before = await watch.read()
    served.loaded = True
    after = await watch.read()
    watch.cancel()

    assert (before.status, after.status) == (HealthCheckResponse.NOT_SERVING, after.SERVING)
    assert await health.Check(HealthCheckRequest()) == after
    with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
        await health.Check(HealthCheckRequest(service="other"))


async def test_streams_are_limited_and_a_closed_one_frees_its_place(served, monkeypatch):
    monkeypatch.setattr("extender.server.api.MAX_STREAMS", 1)

    async def opened():
        async with asyncio.timeout(60):
            while True:
                stream = served.stub.WatchScene(WatchSceneRequest())
                with contextlib.suppress(grpc.aio.AioRpcError):
                    await stream.read()
                    return stream
                await asyncio.sleep(0.02)

    first = await opened()
    with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
        await served.stub.WatchScene(WatchSceneRequest()).read()
    first.cancel()

    (await opened()).cancel()


async def test_an_upload_that_would_hold_up_filters_is_refused_unread(served):
    request = AnalyzeBandwidthRequest(files=[{"name": "run.log", "content": bytes(9 * 2**20)}])
    with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
        await served.stub.AnalyzeBandwidth(request)
