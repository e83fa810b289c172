"""Every API method over gRPC and HTTP, a scrape, the commands and the page, by cluster size."""

import asyncio
import http.client
import json
import random
import statistics
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import grpc
from google.protobuf.json_format import ParseDict

from benchmarks.rig import fleets
from benchmarks.rig.browser import open_browser, open_page
from benchmarks.rig.figures import at_most
from extender.api.methods import METHODS, Kind, Method
from extender.sandbox.manifests import pod_path
from extender.sandbox.nodes import Manifest
from extender.sandbox.pods import pod
from extender.sandbox.sandbox import Sandbox, open_sandbox

# Lets the change reach the cache before the call that is timed.
SETTLE_SECONDS = 0.01
COMMAND_ROUNDS = 3
PAGE = "page, first load"

_SPEC = "{model: llama-3.1-8b, framework: torchtitan, seqLen: 8192, parallelism: {dp: 8, zero: 3}}"
_LOG = f"# size count type redop root{' time algbw busbw #wrong' * 2}\n" + "".join(
    f"{2**n} {2**n // 4} float sum -1{f' {2**n / 2e5:.2f} 200 350 0' * 2}\n" for n in range(14, 34)
)
# A method that is not named here is sent an empty request.
REQUESTS: dict[str, Manifest] = {
    "GetNodeDevices": {"node": fleets.node_name(3)},
    "ValidatePool": {"label": "xpu-extender.io/block"},
    "Plan": {"text": _SPEC},
    "GetScene": {"brief": True},
    "DescribeTarget": {"target": {"kind": "node", "id": fleets.node_name(3)}},
    "AnalyzeBandwidth": {
        "files": [{"name": "all_reduce.log", "content": b64encode(_LOG.encode()).decode()}]
    },
    "Explain": {"pod": "default/waiting"},
}

Call = Callable[[], int]
"""Makes one call, and gives the size of the reply as it travelled."""


def _over_http(address: str, path: str, body: bytes | None, content_type: str = "") -> int:
    """On a new connection, taking gzip, as a browser or Prometheus would."""
    headers = {"Content-Type": content_type, "Accept-Encoding": "gzip"}
    headers["Connect-Accept-Encoding"] = "gzip"
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        if response.status != 200:
            raise click.ClickException(f"{path}: {response.status} {response.read()[:300]!r}")
        if not content_type.startswith("application/connect"):
            return len(response.read())
        head = response.read(5)
        message = response.read(int.from_bytes(head[1:]))
        if head[0] & 2:
            raise click.ClickException(f"{path}: {message!r}")
        return len(message)


def _over_grpc(channel: grpc.Channel, method: Method, request: bytes) -> int:
    if method.kind is not Kind.STREAM:
        return len(channel.unary_unary(method.path)(request))
    stream = channel.unary_stream(method.path)(request)
    try:
        return len(next(stream))
    finally:
        stream.cancel()


def _command(*arguments: str) -> int:
    done = subprocess.run([sys.executable, "-m", "extender", *arguments], capture_output=True)
    if done.returncode > 1 or done.stderr:
        raise click.ClickException(done.stderr.decode())
    return len(done.stdout)


def _calls(sandbox: Sandbox, channel: grpc.Channel) -> dict[str, Call]:
    addresses = sandbox.extender.addresses
    calls: dict[str, Call] = {}
    for name, method in METHODS.items():
        fields = REQUESTS.get(name, {})
        binary = ParseDict(fields, method.request_type()).SerializeToString()
        calls[f"{name}, gRPC"] = partial(_over_grpc, channel, method, binary)
        for form, body in (("proto", binary), ("json", json.dumps(fields).encode())):
            content_type = f"application/{form}"
            if method.kind is Kind.STREAM:
                content_type, body = f"application/connect+{form}", len(body).to_bytes(5) + body
            call = partial(_over_http, addresses["api"], method.path, body, content_type)
            calls[f"{name}, HTTP {form}"] = call
    calls["scrape"] = partial(_over_http, addresses["metrics"], "/metrics", None)
    return calls


def _commands(sandbox: Sandbox, dump: Path) -> dict[str, Call]:
    sources = {
        "--server": sandbox.extender.api_url,
        "--kubeconfig": str(sandbox.kubeconfig),
        "--cluster": str(dump),
    }
    spec = dump.with_name("spec.yaml")
    spec.write_text(_SPEC)
    readers = (
        ["nodes"],
        ["pools", "--label", "xpu-extender.io/block"],
        ["plan", str(spec)],
        ["explain", "default/waiting"],
        ["scene"],
    )
    device = fleets.node_name(3), "0", "--kubeconfig", sources["--kubeconfig"]
    return {
        f"{name} {flag}": partial(_command, name, *options, flag, value)
        for name, *options in readers
        for flag, value in sources.items()
    } | {name: partial(_command, name, *device) for name in ("cordon", "uncordon")}


async def _page_ms(url: str) -> float:
    times = []
    async with open_browser() as browser:
        for _ in range(COMMAND_ROUNDS):
            started = time.perf_counter()
            page = await open_page(browser, url)
            times.append(1000 * (time.perf_counter() - started))
            await page.close()
    return statistics.median(times)


async def _time(
    sandbox: Sandbox, calls: dict[str, Call], running: Sequence[Manifest], rounds: int
) -> dict[str, tuple[float, int]]:
    """Median milliseconds and the reply's size. A pod ends or starts before every call."""
    chance = random.Random(len(running))
    times: dict[str, list[float]] = {name: [] for name in calls}
    sizes, ended = {}, None
    for name in [name for _ in range(rounds) for name in chance.sample(list(calls), len(calls))]:
        if ended:
            await sandbox.create(ended)
            ended = None
        else:
            ended = chance.choice(running)
            await sandbox.delete(pod_path(ended["metadata"]["name"]))
        await asyncio.sleep(SETTLE_SECONDS)
        started = time.perf_counter()
        sizes[name] = calls[name]()
        times[name].append(1000 * (time.perf_counter() - started))
    if ended:
        await sandbox.create(ended)
    return {name: (statistics.median(times[name]), sizes[name]) for name in calls}


async def _run(sizes: Sequence[int], rounds: int, only: str) -> None:
    figures: dict[int, dict[str, tuple[float, int]]] = {}
    async with open_sandbox(kubelets=False) as sandbox:
        objects = await sandbox.create(pod("waiting", {"nvidia.com/gpu": 8}, training=_SPEC))
        dump = sandbox.control_plane.folder / "dump.json"
        for before, size in zip([0, *sizes], sizes, strict=False):
            sandbox.extender.process.kill()
            objects += (added := fleets.fleet(fleets.ALL_DIALECTS, range(before, size)))
            await sandbox.create(*added)
            dump.write_text(json.dumps({"kind": "List", "items": objects}))
            running = [each for each in objects if "nodeName" in each.get("spec", {})]
            await sandbox.extender.start()
            unlimited = [("grpc.max_receive_message_length", -1)]
            with grpc.insecure_channel(sandbox.extender.grpc_address, unlimited) as channel:
                calls = _calls(sandbox, channel)
                first = {"first scrape after a start": calls["scrape"]}
                figures[size] = await _time(sandbox, first, running, 1)
                for group, count in ((calls, rounds), (_commands(sandbox, dump), COMMAND_ROUNDS)):
                    chosen = {name: call for name, call in group.items() if only in name}
                    figures[size] |= await _time(sandbox, chosen, running, count)
            if only in PAGE:
                figures[size][PAGE] = await _page_ms(sandbox.extender.api_url), 0
    _report(figures)


def _report(figures: dict[int, dict[str, tuple[float, int]]]) -> None:
    *_, smaller, largest = figures
    heading = "".join(f"{size:>9,}" for size in figures)
    click.echo(f"{'Median ms, by nodes':30}{heading}{'kB':>8}  {largest:,} over {smaller:,}")
    for name, (largest_ms, reply_bytes) in figures[largest].items():
        columns = "".join(f"{each[name][0]:9.1f}" for each in figures.values())
        growth = at_most(largest_ms / figures[smaller][name][0], 1.2 * largest / smaller)
        click.echo(f"{name:30}{columns}{reply_bytes / 1000:8.0f}  {growth}")


@click.command(help=__doc__)
@click.option("--nodes", "sizes", type=int, multiple=True, default=(10, 500, 5000))
@click.option("--rounds", type=click.IntRange(1), default=7)
@click.option("--only", default="", help="Time only the rows whose name holds this text.")
def main(sizes: tuple[int, ...], rounds: int, only: str) -> None:
    if len(set(sizes)) < 2:
        raise click.UsageError("give --nodes at least twice")
    asyncio.run(_run(sorted(set(sizes)), rounds, only))


if __name__ == "__main__":
    main()
