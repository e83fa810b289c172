"""A 100,000-device scene: its build time and size, what the page draws, and its cost to filter."""

import asyncio
import gc
import json
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count

import click
import numpy as np
from playwright.async_api import Browser

from benchmarks.rig import fleets
from benchmarks.rig.browser import open_browser, open_page
from benchmarks.rig.client import TimedClient
from benchmarks.rig.figures import at_most
from extender.api import wire
from extender.cluster.load import load_cache
from extender.sandbox.manifests import pod_path
from extender.sandbox.nodes import Manifest
from extender.sandbox.sandbox import Sandbox, open_sandbox
from extender.scene import imagined
from extender.scene.messages import Watcher, whole_scene
from extender.scene.survey import Survey
from extender.settings import Settings
from extender.v1 import scene_pb2 as pb

PAGES = 5
BUSY_NODES = 1000
FILTERS_A_ROUND = 400
FILTERS_A_CHANGE = 10
PAUSE_SECONDS = 0.01
ZOOMS = (1, 6.9, 7, 15.9, 16, 46, 125)

# Drags the map by a pixel a frame, as a user would.
_PAN = """async () => {
    const at = x => ({ clientX: x, clientY: 400, view: window, bubbles: true });
    const frame = () => new Promise(requestAnimationFrame);
    document.querySelector("canvas").dispatchEvent(new MouseEvent("mousedown", at(800)));
    const times = [await frame()];
    for (let step = 1; step <= 40; step++) {
        dispatchEvent(new MouseEvent("mousemove", at(800 + step)));
        times.push(await frame());
    }
    dispatchEvent(new MouseEvent("mouseup", at(840)));
    return (times.at(-1) - times[0]) / 40;
}"""


def _one_job(nodes: int) -> pb.Workbench:
    layout = {"tp": 2, "pp": 4, "ep": 4, "dp": nodes, "zero": 1}
    spec = {"model": "qwen3-235b-a22b", "seqLen": 4096, "parallelism": layout}
    per_rack = fleets.NODES_PER_RACK
    return pb.Workbench(spec=json.dumps(spec), device="h200", nodes_per_rack=per_rack)


def _building(nodes: int, rounds: int) -> None:
    settings, sizes = Settings(), (nodes // 16 * 4, nodes)
    cache = load_cache(fleets.fleet(fleets.ALL_DIALECTS, range(nodes)), settings.dialects)
    mixed = {name: view for name in sorted(cache.names()) if (view := cache.view(name))}
    cases = {
        "small pods": ("", [dict(list(mixed.items())[:size]) for size in sizes]),
        "one job": (imagined.JOB, [imagined.imagined_nodes(_one_job(size)) for size in sizes]),
    }
    gc.set_threshold(50_000)  # as in the worker
    gc.freeze()
    click.echo(f"From nothing to bytes, at {8 * sizes[0]:,} and {8 * sizes[1]:,} devices")
    for case, (job, clusters) in cases.items():
        seconds: list[list[float]] = [[], []]
        for times, views in rounds * list(zip(seconds, clusters, strict=True)):
            started = time.process_time()
            survey = Survey().update(views, settings)
            content = whole_scene(survey, job, brief=True).SerializeToString()
            times.append(time.process_time() - started)
        small, large = map(statistics.median, seconds)
        sent = wire.compress(content, wire.Format(accepts_gzip=True)).content
        growth = large / small / (sizes[1] / sizes[0])
        click.echo(f"  {case}: {small:.2f} s and {large:.2f} s, over linear {at_most(growth, 1.2)}")
        click.echo(f"    MB: {at_most(len(content) / 1e6, 5)}, gzipped {len(sent) / 1e6:.2f}")

    survey, watcher = Survey().update(mixed, settings), Watcher("")
    watcher.news(survey)
    name = fleets.node_name(0)
    times = []
    for _ in range(10 * rounds):
        mixed[name] = cache.view(name)
        started = time.process_time()
        change = watcher.news(survey.update(mixed, settings))
        times.append(time.process_time() - started)
    milliseconds = 1000 * statistics.median(times)
    click.echo(f"  one node changes: {milliseconds:.0f} ms, {change.ByteSize():,} bytes")


async def _drawing(browser: Browser, sandbox: Sandbox) -> None:
    url = sandbox.extender.api_url
    bounds = (await sandbox.extender.call("GetScene", {"brief": True}))["scene"]["bounds"]
    started = time.perf_counter()
    page = await open_page(browser, url)
    click.echo(f"The page, with no GPU: drawn {time.perf_counter() - started:.1f} s after opening")
    click.echo(f"  {'zoom %':>7}{'racks':>8}{'nodes':>8}{'devices':>9}{'ms a frame':>12}")
    for zoom in ZOOMS:
        await page.goto(f"{url}/#/cluster?at={bounds['width'] // 2},{bounds['height'] // 2},{zoom}")
        await page.wait_for_selector(f"canvas[data-zoom='{zoom:.1f}']")
        drawn = await page.locator("canvas").evaluate("canvas => ({ ...canvas.dataset })")
        counts = f"{drawn['racks']:>8}{drawn['nodes']:>8}{drawn['devices']:>9}"
        click.echo(f"  {zoom:>7}{counts}{await page.evaluate(_PAN):>12.0f}")
    await page.close()


async def _filters(
    sandbox: Sandbox, names: Sequence[str], running: Iterator[Manifest], serial: Iterator[int]
) -> list[float]:
    """Milliseconds. A pod ends every few calls, so open pages always have news."""
    chance, times = random.Random(0), []
    with closing(TimedClient(sandbox.extender.addresses["scheduler"])) as client:
        for call in range(FILTERS_A_ROUND):
            if call % FILTERS_A_CHANGE == 0:
                await sandbox.delete(pod_path(next(running)["metadata"]["name"]))
            await asyncio.sleep(PAUSE_SECONDS)
            pod = fleets.nvidia_pod(f"timed-{next(serial)}", chance)
            times.append(1000 * client.post("/filter", {"Pod": pod, "NodeNames": names})[0])
    return times


async def _filtering(
    browser: Browser, sandbox: Sandbox, objects: list[Manifest], rounds: int
) -> None:
    names = [each["metadata"]["name"] for each in objects if each["kind"] == "Node"]
    running, serial = (each for each in objects if each["kind"] == "Pod"), count()
    quiet, watched = [], []
    await _filters(sandbox, names, running, serial)
    for _ in range(rounds):
        quiet += await _filters(sandbox, names, running, serial)
        pages = [await open_page(browser, sandbox.extender.api_url) for _ in range(PAGES)]
        before = [await page.locator(".counts").inner_text() for page in pages]
        watched += await _filters(sandbox, names, running, serial)
        for page, text in zip(pages, before, strict=True):
            if await page.locator(".counts").inner_text() == text:
                raise click.ClickException("a page did not follow the cluster")
            await page.close()
    click.echo(f"Filter on {len(names):,} nodes while pods end, {len(quiet):,} calls each way")
    for case, times in (("no page", quiet), (f"{PAGES} pages", watched)):
        click.echo(
            f"  {case}: median {np.median(times):.2f} ms, p99 {np.percentile(times, 99):.2f}"
        )
    ratio = np.percentile(watched, 99) / np.percentile(quiet, 99)
    click.echo(f"  p99 over quiet {at_most(ratio, 2)}")


async def _in_browser(nodes: int, rounds: int, parts: Sequence[str]) -> None:
    # Creating pods for every node would take minutes.
    busy = min(nodes, BUSY_NODES)
    objects = fleets.fleet(fleets.ALL_DIALECTS, range(busy))
    objects += fleets.fleet(fleets.ALL_DIALECTS, range(busy, nodes), half_full=False)
    async with open_sandbox(kubelets=False) as sandbox, open_browser() as browser:
        await sandbox.create(*objects)
        await sandbox.extender.start()
        gc.freeze()
        if "drawing" in parts:
            await _drawing(browser, sandbox)
        if "filter" in parts:
            await _filtering(browser, sandbox, objects, rounds)


PARTS = ("building", "drawing", "filter")


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(256, imagined.MOST_NODES), default=12_500)
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--only", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
def main(nodes: int, rounds: int, parts: tuple[str, ...]) -> None:
    if "building" in parts:
        _building(nodes // 4 * 4, rounds)
    if set(parts) - {"building"}:
        asyncio.run(_in_browser(nodes, rounds, parts))


if __name__ == "__main__":
    main()
