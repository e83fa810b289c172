import asyncio
import json
import socket
import ssl
import subprocess
import sys

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from extender.cli.main import main
from extender.cli.output import print_table
from extender.sandbox import nodes, pods
from extender.server.http_api import api_app
from tests.server.certificates import Authority

POOL = "karpenter.sh/nodepool"
CLUSTER = [
    nodes.hami_nvidia_node("a", devices=2, rack="r1", labels={POOL: "train", "team": "x"}),
    nodes.hami_nvidia_node("b", devices=4, unhealthy=[1], labels={POOL: "train", "team": "y"}),
    nodes.stock_nvidia_node("c", labels={POOL: "serve"}),
    nodes.stock_nvidia_node("stray"),
    nodes.node("web-1", cpu=4, labels={POOL: "web"}),
    nodes.node("web-2", cpu=8, labels={POOL: "web"}),
    pods.hami_pod("p", "a", ["GPU-a-1"], 40960, cores=50),
]
LIST = {"apiVersion": "v1", "kind": "List", "items": CLUSTER}


def run(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def words(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.fixture
def dump(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(LIST, indent=4))
    return path


def test_nodes_lists_accelerator_nodes(dump):
    plugin = json.loads(run("nodes", "--cluster", dump, "--json").stdout)["nodes"][0]["groups"][0]

    assert words(run("nodes", "--cluster", dump, "-l", f"{POOL}=train")) == [
        "NODE MODEL PLUGIN DEVICES FREE MEMORY PODS RACK STATE",
        f"a {nodes.H100} {plugin['dialect']} 2 1 40 of 159 GiB 1 r1 ok",
        f"b {nodes.H100} {plugin['dialect']} 4 3 0 of 319 GiB 0 - device 1: unhealthy",
    ]


def test_nodes_with_a_name_shows_who_holds_each_device(dump):
    assert words(run("nodes", "a", "--cluster", dump))[1:] == [
        f"0 GPU-a-0 {nodes.H100} 0 of 80 GiB 0 of 100 0 of 10 0 free",
        f"1 GPU-a-1 {nodes.H100} 40 of 80 GiB 50 of 100 1 of 10 1 in use default/p",
    ]
    assert json.loads(run("nodes", "z", "--cluster", dump, "--json").stdout) == {"devices": []}


def test_pools_reports_accelerator_pools_and_exits_1_on_an_error(dump):
    result = run("pools", "--cluster", dump)

    assert result.exit_code == 1
    assert words(result) == [
        "POOL LABEL NODES ERRORS WARNINGS",
        f"serve {POOL} 1 0 0",
        f"train {POOL} 2 1 0",
        "",
        "train",
        "error (gpu-count): GPU counts differ: 2 on a; 4 on b",
        "",
        "Accelerator nodes in no pool, not checked: 1. See --label.",
    ]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["serve"], 0), (["web"], 1), (["--label", "team"], 0), (["x"], 2), (["--label", "x"], 2)],
)
def test_pools_takes_a_name_or_a_label(dump, arguments, status):
    assert run("pools", *arguments, "--cluster", dump).exit_code == status


def test_pools_applies_what_is_declared_even_for_a_pool_with_no_nodes(dump, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "pools:\n  declared:\n    serve: {fabric: true}\n"
        "    next: {capacityType: capacity-block, strategy: lowest-price}\n"
    )

    reply = json.loads(run("pools", "--cluster", dump, "--config", config, "--json").stdout)

    assert {
        pool["name"]: [each["check"] for each in pool["findings"]] for pool in reply["pools"]
    } == {
        "next": ["capacity-block-strategy"],
        "serve": ["fabric-missing"],
        "train": ["gpu-count"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n" + json.dumps(LIST, indent=1).replace("\n", "\r\n"),
        yaml.safe_dump(LIST),
        yaml.safe_dump_all(CLUSTER),
    ],
    ids=["windows", "yaml list", "yaml documents"],
)
def test_a_dump_reads_alike_however_it_was_saved(dump, text):
    expected = run("nodes", "--cluster", dump).stdout

    assert run("nodes", "--cluster", "-", input=text.encode()).stdout == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no nodes"),
        (json.dumps(LIST).encode()[:-40], "truncated"),
        (json.dumps(LIST).encode("utf-16"), "UTF-16"),
        (b"NAME STATUS\na Ready\n", "not a Kubernetes object"),
        (b'{"kind": "List", "items": [1]}', "item 1"),
        (b'{"kind": "List", "items": [{"kind": "Node", "metadata": 7}]}', "cannot read a Node"),
        (json.dumps({"kind": "List", "items": CLUSTER[-1:]}).encode(), "holds no nodes"),
    ],
    ids=["empty", "cut", "utf-16", "table", "number", "node", "pods only"],
)
def test_a_bad_dump_is_refused_with_its_cause(content, cause):
    result = run("nodes", "--cluster", "-", input=content)

    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("command", [["nodes", "--all"], ["nodes", "a"], ["pools"]])
async def test_a_service_and_a_dump_answer_alike(served, dump, command):
    served.put(*CLUSTER)

    asked = await asyncio.to_thread(run, *command, "--json", "--server", served.url)
    read = await asyncio.to_thread(run, *command, "--json", "--cluster", dump)

    assert (asked.exit_code, json.loads(asked.stdout)) == (read.exit_code, json.loads(read.stdout))


async def test_a_live_cluster_is_found_through_kubeconfig(sandbox, dump):
    await sandbox.create(*CLUSTER)
    environment = {"KUBECONFIG": str(sandbox.kubeconfig)}

    live = await asyncio.to_thread(run, "nodes", "a", env=environment)

    assert live.stdout == (await asyncio.to_thread(run, "nodes", "a", "--cluster", dump)).stdout
    assert "default/p" in live.stdout


async def test_the_token_is_sent_and_the_services_refusals_are_shown(served, tmp_path):
    @web.middleware
    async def require_token(request, handler):
        if request.headers.get("Authorization") != "Bearer s3cret":
            raise web.HTTPUnauthorized
        return await handler(request)

    app = api_app(served.api)
    app.middlewares.append(require_token)
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbfs3cret\r\n")

    async with TestServer(app) as server:
        arguments = ["pools", "nope", "--server", server.make_url("/")]
        without = await asyncio.to_thread(run, *arguments)
        allowed = await asyncio.to_thread(run, *arguments, "--token-file", token)

    assert (without.exit_code, allowed.exit_code) == (2, 2)
    assert "--token-file" in without.stderr
    assert "there is no pool 'nope'" in allowed.stderr


async def test_a_service_is_trusted_only_by_its_own_authority(served, tmp_path):
    ours, other = (Authority(name).issue(tmp_path / name) for name in ("ours", "other"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ours / "tls.crt", ours / "tls.key")
    server = TestServer(api_app(served.api))
    await server.start_server(ssl=context)

    async with server:
        trusted, untrusted, no_authority = [
            await asyncio.to_thread(
                run, "nodes", "--server", server.make_url(""), "--ca-file", file
            )
            for file in (ours / "ca.crt", other / "ca.crt", ours / "tls.key")
        ]

    assert trusted.exit_code == 0
    assert "is not trusted" in untrusted.stderr
    assert "holds no PEM certificate" in no_authority.stderr


async def test_the_wrong_listener_and_a_closed_port_are_told_apart(served):
    wrong = await asyncio.to_thread(run, "nodes", "--server", served.probes.make_url(""))
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        closed = run("nodes", "--server", f"http://127.0.0.1:{unlistened.getsockname()[1]}")

    assert "is it the service's API address?" in wrong.stderr
    assert "did not answer" in closed.stderr


def test_a_token_never_travels_in_the_clear(dump, monkeypatch):
    monkeypatch.delattr("http.client.HTTPConnection.connect")

    result = run("nodes", "--server", "http://extender.invalid", "--token-file", dump)

    assert "only over https" in result.stderr


def test_options_that_cannot_be_used_are_refused(dump, tmp_path):
    nowhere = {"HOME": str(tmp_path), "KUBECONFIG": None, "KUBERNETES_SERVICE_HOST": None}

    for arguments, cause in (
        (["--cluster", dump, "--kubeconfig", dump], "only one of"),
        (["--cluster", dump, "--token-file", dump], "go with --server"),
        (["--cluster", dump, "-l", "a!=b"], "KEY=VALUE"),
        (["--server", "extender:8651"], "not a URL"),
        ([], "no cluster to read"),
    ):
        result = run("nodes", *arguments, env=nowhere)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_table_cells_stay_text_and_stay_aligned(capsys):
    print_table(["A", "B"], [["[red]x[/]", 1], ["\x1b]0;t\x07\n", 22], ["节点", 3]], right=["B"])

    assert capsys.readouterr().out.splitlines() == [
        "A                B",
        "[red]x[/]        1",
        r"\x1b]0;t\x07\n  22",
        "节点             3",
    ]


def test_a_commands_help_loads_nothing_heavy():
    script = (
        "import sys, extender.cli.nodes, extender.cli.pools;"
        "print({'numpy', 'aiohttp', 'grpc', 'google.protobuf', 'rich'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
