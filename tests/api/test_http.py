import gzip
import json
import struct

import pytest

from extender.api.methods import METHODS
from extender.sandbox import nodes, pods
from extender.server.metrics_app import Status
from extender.v1.nodes_pb2 import ListNodesRequest, ListNodesResponse

JSON = {"Content-Type": "application/json"}
PROTO = {"Content-Type": "application/proto"}
STREAM = {"Content-Type": "application/connect+json"}


async def failure(response):
    assert response.content_type == "application/json"
    error = await response.json()
    return response.status, error["code"], error["message"]


def envelope(message):
    return struct.pack(">BI", 0, len(message)) + message


async def next_message(response):
    flags, size = struct.unpack(">BI", await response.content.readexactly(5))
    content = await response.content.readexactly(size)
    return flags, json.loads(gzip.decompress(content) if flags & 1 else content)


async def test_binary_http_and_grpc_give_the_same_message(served):
    served.put(nodes.hami_nvidia_node("a"), nodes.openfuyao_node("b"))

    response = await served.post("ListNodes", data=b"", headers=PROTO)

    assert response.content_type == "application/proto"
    over_http = ListNodesResponse.FromString(await response.read())
    assert len(over_http.nodes) == 2
    assert over_http == await served.stub.ListNodes(ListNodesRequest())


@pytest.mark.parametrize("method", ["ListNodes", "GetNodeDevices"])
@pytest.mark.parametrize(
    ("accepted", "used"), [("br, gzip", "gzip"), ("identity", None), ("gzip;q=0", None)]
)
async def test_large_replies_are_compressed_for_those_who_ask(served, method, accepted, used):
    served.put(*(nodes.hami_nvidia_node(f"n{n}", devices=32) for n in range(20)))
    request = {"node": "n0"} if method == "GetNodeDevices" else {}

    response = await served.post(method, json=request, headers={"Accept-Encoding": accepted})

    assert response.headers.get("Content-Encoding") == used
    assert await response.json() == await served.call(method, **request)


async def test_a_reply_sent_in_pieces_arrives_whole(served):
    served.put(*(nodes.hami_nvidia_node(f"n{n}", devices=1) for n in range(1000)))

    response = await served.post("ListNodes", json={}, headers={"Accept-Encoding": "identity"})

    assert response.content_length > 256 * 1024
    assert len((await response.json())["nodes"]) == 1000


@pytest.mark.parametrize("body", [b"", b"\xef\xbb\xbf{}\r\n", b'{"node": "%s"}' % (b"a" * 5000)])
async def test_empty_long_and_windows_bodies_are_read(served, body):
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}

    response = await served.post("GetNodeDevices", data=body, headers=headers)

    assert await response.json() == {"devices": []}


@pytest.mark.parametrize("method", ["GetNodeDevices", "ListNodes", "ListPresets"])
@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b'{"nod": "a"}', JSON, '"nod"'),
        (b"{", JSON, "not a valid"),
        (b"[]", JSON, "JSON object"),
        (b"\xff\xfe{", JSON, "utf-8"),
        (b'{"a":' * 100_000, JSON, "not a valid"),
        (b"\xff\xff\xff", PROTO, "not a valid"),
        (b"{}", {**JSON, "Connect-Timeout-Ms": "soon"}, "Connect-Timeout-Ms"),
    ],
    ids=["unknown", "cut", "list", "utf-16", "deep", "binary", "timeout"],
)
async def test_a_bad_request_is_refused_with_its_cause(served, method, body, headers, cause):
    status, code, message = await failure(await served.post(method, data=body, headers=headers))

    assert (status, code) == (400, "invalid_argument")
    assert cause in message


async def test_what_is_not_served_says_what_is(served):
    unknown = await served.http.post("/extender.v1.ExtenderService/Bind", json={})
    form = await served.post("ListNodes", data={"all": "true"})
    zipped = await served.post("ListNodes", data=b"{}", headers=JSON, compress="gzip")

    assert (await failure(unknown))[:2] == (404, "unimplemented")
    assert (form.status, form.headers["Accept-Post"]) == (
        415,
        "application/json, application/proto",
    )
    assert (await failure(zipped))[:2] == (501, "unimplemented")
    assert (await served.http.get(METHODS["ListNodes"].path)).status == 405


async def test_a_request_past_the_limit_is_refused_with_or_without_a_length(served):
    async def unmeasured():
        for _ in range(3):
            yield b" " * 500_000

    for body in (b" " * (2**20 + 1), unmeasured()):
        assert await failure(await served.post("ListNodes", data=body, headers=JSON)) == (
            429,
            "resource_exhausted",
            "the request is larger than ListNodes's limit of 1 MiB",
        )


async def test_a_cluster_that_has_not_loaded_is_not_shown_as_empty(served):
    served.loaded = False

    for method in ("GetNodeDevices", "ListNodes"):
        assert (await failure(await served.post(method, json={})))[:2] == (503, "unavailable")
    assert await served.call("ListPresets")


async def test_a_fault_of_ours_goes_to_the_log_and_not_to_the_caller(served, monkeypatch, caplog):
    monkeypatch.setattr(served.cache, "view", {}.__getitem__)

    status, code, message = await failure(await served.post("GetNodeDevices", json={"node": "x9"}))

    assert (status, code, "x9" in message) == (500, "internal", False)
    assert "KeyError: 'x9'" in caplog.text


async def test_a_stream_sends_the_cluster_and_then_its_changes(served):
    served.put(*(nodes.hami_nvidia_node(name) for name in "abcdef"))
    headers = {**STREAM, "Connect-Accept-Encoding": "gzip"}

    async with await served.post("WatchScene", data=envelope(b"{}"), headers=headers) as response:
        flags, first = await next_message(response)
        served.put(pods.hami_pod("p", "b", ["GPU-b-0"], 1000))
        while "scene" not in (second := (await next_message(response))[1]):
            pass

    assert (flags, response.headers["Connect-Content-Encoding"]) == (1, "gzip")
    assert (first["whole"], len(first["scene"]["nodes"])) == (True, 6)
    assert (second["whole"], len(second["scene"]["nodes"])) == (False, 1)


async def test_a_quiet_stream_shows_that_it_is_alive(served, monkeypatch):
    monkeypatch.setattr("extender.server.api.HEARTBEAT_SECONDS", 0)

    async with await served.post("WatchScene", data=envelope(b"{}"), headers=STREAM) as response:
        await next_message(response)

        flags, heartbeat = await next_message(response)

    assert (flags, any(heartbeat.values())) == (0, False)


async def test_a_stream_ends_when_the_cache_is_out_of_date_but_lookups_go_on(served):
    response = await served.post("WatchScene", data=envelope(b"{}"), headers=STREAM)
    await next_message(response)
    served.status = Status(not_ready="pods were last seen 90 s ago")

    while (message := await next_message(response))[0] == 0:
        pass

    assert message == (2, {"error": {"code": "unavailable", "message": served.status.not_ready}})
    assert await served.call("ListNodes") == {"nodes": []}


@pytest.mark.parametrize("body", [b"{}", envelope(b"{}") * 2, envelope(b'{"jobs": 1}')])
async def test_a_stream_ends_with_its_error(served, body):
    response = await served.post("WatchScene", data=body, headers=STREAM)

    flags, ending = await next_message(response)

    assert (response.status, flags, ending["error"]["code"]) == (200, 2, "invalid_argument")


async def test_the_page_is_served_under_a_strict_policy_and_revalidated(served):
    (served.page / "assets").mkdir(exist_ok=True)
    (served.page / "index.html").write_text("<!doctype html>")
    (served.page / "assets" / "app-1f.js").write_text("let a;" * 1000)

    index = await served.http.get("/")
    script = await served.http.get("/assets/app-1f.js")
    again = await served.http.get("/", headers={"If-None-Match": index.headers["ETag"]})

    assert (index.content_type, await index.text()) == ("text/html", "<!doctype html>")
    assert index.headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert (index.headers["Cache-Control"], again.status) == ("no-cache", 304)
    assert (script.content_type, script.headers["Content-Encoding"]) == ("text/javascript", "gzip")
    assert "immutable" in script.headers["Cache-Control"]
    assert await script.text() == "let a;" * 1000


@pytest.mark.parametrize("path", ["/missing.js", "/assets", "/..%2Foutside.txt"])
async def test_only_the_pages_own_files_are_served(served, path):
    (served.page.parent / "outside.txt").write_text("private")

    assert (await served.http.get(path)).status == 404
