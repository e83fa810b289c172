import asyncio
import json

import pytest

from extender.errors import BadInput
from extender.kube import client
from extender.kube.client import Api, ApiError, NoAnswer, NotSent
from extender.kube.lease import Lease
from extender.kube.watch import Watch
from extender.objects.meta import Object
from extender.sandbox.manifests import eventually, node_path
from extender.sandbox.nodes import node
from tests.accounts import account_token
from tests.kube.mirror import NODES, Mirror


def body(name):
    return json.dumps(node(name)).encode()


async def names(sandbox):
    return [each["metadata"]["name"] for each in await sandbox.items(NODES)]


async def test_a_refusal_is_definite_and_gives_the_servers_words(sandbox):
    with pytest.raises(ApiError, match='nodes "absent" not found') as refusal:
        await sandbox.api.get(node_path("absent"))

    assert (refusal.value.status, refusal.value.definite) == (404, True)


async def test_a_write_whose_reply_is_lost_is_in_doubt_and_is_not_repeated(
    sandbox, relay, relayed_api
):
    await relayed_api.get(NODES)
    relay.lose_replies_to = {"POST"}

    with pytest.raises(NoAnswer) as failure:
        await relayed_api.post(NODES, body("a"))

    assert not failure.value.definite
    assert await names(sandbox) == ["a"]
    assert [method for method, *_ in relay.requests] == ["GET", "POST"]


async def test_a_call_that_times_out_is_in_doubt(relay, relayed_api):
    relay.open.clear()

    with pytest.raises(NoAnswer, match="in time"):
        await relayed_api.post(NODES, body("a"), timeout_seconds=0.1)


async def test_a_closed_port_is_a_definite_failure(sandbox):
    plane = sandbox.control_plane
    kubeconfig = plane.write_kubeconfig("closed", "token", f"https://{plane.ports.address()}")

    async with await Api.connect(kubeconfig) as api:
        with pytest.raises(NotSent, match="cannot reach"):
            await api.post(NODES, body("a"))


async def test_a_write_that_queued_for_a_connection_asks_the_guard_when_its_turn_comes(
    sandbox, relay, relayed_api, monkeypatch
):
    monkeypatch.setattr(client, "MAX_CONNECTIONS", 1)
    objection = None
    relay.open.clear()
    async with relayed_api.separate(guard=lambda: objection) as api:
        writes = asyncio.gather(*(api.post(NODES, body(n)) for n in "ab"), return_exceptions=True)
        await eventually(lambda: relay.requests)
        assert not await api.idle_within(0.01)

        objection = "deposed"
        relay.open.set()
        _, second = await writes

        assert await api.idle_within(0.01)
    assert (type(second), str(second)) == (NotSent, "deposed")
    assert await names(sandbox) == ["a"]


async def test_f08_a_watch_a_write_and_a_renewal_all_take_up_a_rotated_token(
    sandbox, relay, background, tmp_path
):
    token_file = tmp_path / "token"
    config = json.loads(relay.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token_file)}
    (tmp_path / "config").write_text(json.dumps(config))
    token_file.write_text(f"{sandbox.control_plane.token}\n")
    new_token = await account_token(sandbox, "rotated", "cluster-admin")
    watcher, writer, holder = [await Api.connect(tmp_path / "config") for _ in range(3)]
    async with watcher, writer, holder:
        mirror = Mirror()
        lease = Lease(holder, "default", "rotation", "a", duration_seconds=10)
        await lease.acquire()
        tasks = [background(Watch(watcher, NODES, Object, mirror).run()), background(lease.keep())]
        await eventually(lambda: relay.watching)

        token_file.write_text(new_token)
        relay.revoked_token = sandbox.control_plane.token
        relay.cut_watches()
        path = "/apis/coordination.k8s.io/v1/namespaces/default/leases/rotation"
        before = await sandbox.get(path)

        async def renewed():
            return await sandbox.get(path) != before

        await eventually(renewed)
        await writer.post(NODES, body("a"))
        await eventually(lambda: "a" in mirror)
        assert lease.held
        for task in tasks:
            task.cancel()


@pytest.mark.parametrize("text", ["", "[1, 2]", "a: [", "current-context: gone\ncontexts: []", "7"])
async def test_a_kubeconfig_that_cannot_be_used_is_named(tmp_path, text):
    (tmp_path / "config").write_text(text)

    with pytest.raises(BadInput, match=r"cannot use the kubeconfig .*config"):
        await Api.connect(tmp_path / "config")


async def test_in_a_pod_the_service_account_is_used(sandbox, tmp_path, monkeypatch):
    plane = sandbox.control_plane
    (tmp_path / "token").write_text(plane.token)
    module = "kubernetes.aio.config.incluster_config"
    monkeypatch.setattr(f"{module}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{module}.SERVICE_CERT_FILENAME", str(plane.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.server_url.rpartition(":")[2])

    async with await Api.connect() as api:
        await api.post(NODES, body("a"))

    assert await names(sandbox) == ["a"]


async def test_outside_a_cluster_the_way_out_is_named(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    with pytest.raises(BadInput, match="pass --kubeconfig"):
        await Api.connect()
