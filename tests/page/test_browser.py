"""The page against the real service, API server and scheduler. One file, so one of each starts."""

import re

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from extender.sandbox import nodes, pods
from extender.server.api import ApiServer
from extender.server.http_api import api_app
from extender.server.metrics import Metrics
from extender.training.spec import read_spec
from tests.offline import GPU, GPU_MEMORY, LLAMA_8B, Offline

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>&amp;#?=%"


@pytest.fixture
async def visit(cluster, page):
    return lambda address="": page.goto(f"{cluster.extender.api_url}/{address}")


def details(page):
    return page.get_by_role("complementary", name="Details")


def metric(page, label):
    return details(page).locator(f"dt:text-is('{label}') + dd")


def button(page, name, **options):
    return page.get_by_role("button", name=name, **options)


async def drawn(page, **counts):
    for kind, count in counts.items():
        await expect(page.locator("canvas")).to_have_attribute(f"data-{kind}", str(count))


async def run_pipelined_job(cluster):
    fabric = {"rdma/ib": 1}
    await cluster.create(
        *(nodes.hami_nvidia_node(f"n{n}", rack=f"r{n}", resources=fabric) for n in range(2))
    )
    spec = {**LLAMA_8B, "parallelism": {"pp": 2, "dp": 8}}
    await cluster.create(*pods.job_pods(pods.indexed_job("train", 2, {GPU: 8}, training=spec)))
    return await cluster.bound("train-0"), await cluster.bound("train-1")


async def test_zooming_from_racks_to_a_device_and_reading_its_details(page, visit):
    # The middle of the canvas is on the first node's third device.
    await visit("#/workbench?scenario=trinity-pretraining&at=128,58,5")
    await drawn(page, racks=32, nodes=0, devices=0)
    await page.locator("canvas").hover()

    await page.mouse.wheel(0, -500)
    await expect(page.locator("canvas")).not_to_have_attribute("data-nodes", "0")
    await drawn(page, zoom="10.0", devices=0)
    await page.mouse.wheel(0, -2000)
    await drawn(page, zoom="160.0")
    await page.locator("canvas").click()

    assert 0 < int(await page.locator("canvas").get_attribute("data-devices")) < 100
    await expect(details(page).get_by_role("heading", name="GPU 2")).to_be_visible()
    await expect(metric(page, "Expert lane")).to_have_text("2 of 8")
    await expect(metric(page, "FSDP rank")).to_have_text("2 of 128")
    await expect(details(page)).to_contain_text("Activations")


async def test_a_newly_bound_pod_appears_and_then_goes(cluster, page, visit):
    await visit()
    await expect(page.get_by_text("No accelerators yet")).to_be_visible()
    await cluster.create(nodes.hami_nvidia_node("a", devices=1))
    await drawn(page, devices=1)
    await visit("#/cluster?target=node:b")
    await expect(page.get_by_text("The cluster has no node b.")).to_be_visible()
    await visit("#/cluster?target=device:a/0")
    await expect(metric(page, "Memory")).to_have_text("0 GiB of 79 GiB")

    await cluster.create(pods.pod("newcomer", {GPU: 1, GPU_MEMORY: 20480}))

    await expect(button(page, "default/newcomer")).to_be_visible()
    await expect(metric(page, "Memory")).to_have_text("20 GiB of 79 GiB")
    await expect(page.get_by_text("1 of 1 device in use")).to_be_visible()
    await cluster.finish("newcomer")
    await expect(page.get_by_text("No pod holds a device")).to_be_visible()


async def test_picking_a_job_shows_links_that_switch_off_and_the_address_shares_it(
    cluster, page, visit
):
    await run_pipelined_job(cluster)
    await visit()
    await drawn(page, devices=16, links=0)

    await button(page, "default/train").click()
    await drawn(page, links=3)
    await page.get_by_role("switch", name="FSDP").uncheck()
    await button(page, "Memory").click()
    await drawn(page, links=1)

    other = await page.context.new_page()
    await other.goto(page.url)
    await drawn(other, links=1)
    await expect(button(other, "Memory")).to_have_attribute("aria-pressed", "true")


async def test_the_keyboard_alone_finds_a_pod_and_walks_to_a_device(cluster, page, visit):
    _, second = await run_pipelined_job(cluster)
    await visit()
    await drawn(page, devices=16)

    await page.keyboard.press("/")
    await page.keyboard.type("TRAIN-1")
    await expect(button(page, "default/train-1")).to_be_visible()
    await page.keyboard.press("Enter")
    await expect(details(page).get_by_role("heading", name=second)).to_be_visible()
    for key, title in (("Enter", "GPU 0"), ("ArrowRight", "GPU 1")):
        await page.keyboard.press(key)
        await expect(details(page).get_by_role("heading", name=title)).to_be_visible()

    await expect(metric(page, "Rank")).to_have_text("9 of 16")
    await page.keyboard.press("Escape")
    await expect(details(page).get_by_role("heading", name=second)).to_be_visible()


async def test_a_suggestion_repairs_the_infeasible_scenario(page, visit):
    await visit("#/workbench")
    await page.get_by_label("Scenario").select_option("infeasible-memory")
    verdict = page.get_by_role("heading", level=1)
    await expect(verdict).to_contain_text("Exceeds")
    await drawn(page, devices=8)

    await button(page, "Apply").first.click()

    await expect(verdict).to_contain_text("Fits")
    await button(page, "Copy the annotation").click()
    await expect(button(page, "Copied")).to_be_visible()
    copied = yaml.safe_load(await page.evaluate("navigator.clipboard.readText()"))
    spec = read_spec(copied["xpu-extender.io/training"])
    assert (spec.model.name, spec.global_batch) == ("llama-3.1-70b", 64)
    await drawn(page, devices=spec.devices)
    await page.go_back()
    await expect(verdict).to_contain_text("Exceeds")


async def test_the_workbench_follows_typing_and_explains_a_bad_layout(page, visit):
    await visit("#/workbench?scenario=llama-pretraining")
    stages = page.get_by_role("region", name="Memory by stage").locator("ol li")
    await expect(stages).to_have_count(4)

    await page.get_by_role("textbox", name="Pipeline").fill("8")
    await expect(stages).to_have_count(8)
    await page.get_by_role("textbox", name="Devices").fill("128")
    await drawn(page, devices=128)
    await page.get_by_role("textbox", name="Tensor").fill("3")
    await expect(page.get_by_role("alert")).to_contain_text("tp 3 does not divide")
    await page.get_by_label("Spec").fill("model: [")
    await expect(page.get_by_role("textbox", name="Tensor")).to_be_disabled()
    await page.get_by_label("Spec").fill("{model: Llama-3.1-8B, seqLen: 8k, parallelism: {dp: 16}}")

    await drawn(page, devices=16)
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_pending_says_why_and_leads_to_the_workbench(cluster, page, visit):
    await cluster.create(nodes.hami_nvidia_node("a"))
    await visit("#/pending")
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    spec = {"model": "llama-3.1-8b", "seqLen": 8192, "parallelism": {"dp": 8}}
    await cluster.create(pods.pod("big", {GPU: 8}, training=spec))

    card = page.get_by_role("article", name="default/big")
    await expect(card).to_contain_text("exceeding the 79 GiB usable on H100")
    await expect(card).to_contain_text("Would fit with")
    await card.get_by_role("link", name="Open in the workbench").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Exceeds")


async def test_pools_lists_findings_under_any_label(cluster, page, visit):
    labels = {"team": "vision"}
    await cluster.create(
        *(nodes.hami_nvidia_node(f"n{n}", devices=n, labels=labels) for n in (4, 8))
    )
    await visit("#/pools")
    await expect(page.get_by_text("No pools")).to_be_visible()

    await page.get_by_label("Group by node label").fill("team")

    await expect(page.get_by_role("article", name="vision")).to_contain_text("1 error")


async def test_a_lost_service_is_shown_as_lost_until_it_is_back(cluster, page, visit):
    await cluster.create(nodes.hami_nvidia_node("a"))
    await visit()
    await expect(page.get_by_role("status")).to_have_text("Live")

    cluster.extender.process.kill()
    await expect(page.get_by_role("status")).to_contain_text("Disconnected since")
    await cluster.create(nodes.hami_nvidia_node("b"))
    await cluster.extender.start()

    await expect(page.get_by_role("status")).to_have_text("Live")
    await drawn(page, devices=16)


async def test_the_theme_follows_the_system_until_one_is_chosen(page, visit):
    await page.emulate_media(color_scheme="dark")
    await visit("#/pending")
    await expect(page.locator("html")).to_have_css("color-scheme", "dark")

    await button(page, "Use the light theme").click()
    await page.reload()

    await expect(page.locator("html")).to_have_css("color-scheme", "light")


def ascend_profile(rank, hccs_ms):
    def transport(size_mb, time_ms, distribution):
        return {
            "Transit Size(MB)": size_mb,
            "Transit Time(ms)": time_ms,
            "Large Packet Ratio": 0,
            "Size Distribution": distribution,
        }

    bandwidth = {
        "HCCS": transport(100, hccs_ms, {"16": [5, hccs_ms - 3], "2.5": [8, 3]}),
        "RDMA": transport(0, 0, {}),
    }
    operator = {"Communication Time Info": {}, "Communication Bandwidth Info": bandwidth}
    steps = {"step1": {"p2p": {}, "collective": {"hcom_allReduce__1_0_1@7": operator}}}
    return [f"rank{rank}/communication.json", steps]


DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, content] of files)
        dataTransfer.items.add(new File([JSON.stringify(content)], name));
    const event = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
    document.querySelector("main").dispatchEvent(event);
}"""


async def test_dropped_profiles_give_a_table_and_a_chart_for_each_transport(page, visit):
    await visit("#/bandwidth")
    await expect(page.get_by_text("Drop files or folders here")).to_be_visible()

    await page.evaluate(DROP, [ascend_profile(0, 7), ascend_profile(1, 13)])

    rows = page.get_by_role("region", name="Transports").locator("tbody tr")
    await expect(rows.nth(0).get_by_role("cell")).to_have_text(["SDMA", "200", "20", "10", "/"])
    await page.get_by_label("Rank").select_option("0")
    await expect(rows.nth(1).get_by_role("cell")).to_have_text(["HCCS", "100", "7", "14.2857", "0"])
    await expect(page.get_by_role("article", name="RDMA packets")).to_contain_text("No data")
    chart = page.get_by_role("article", name="HCCS packets")
    await expect(chart.locator("circle")).to_have_count(2)
    await button(chart, "Show the data").click()
    await expect(chart.get_by_role("cell")).to_have_text(["2.5", "8", "6.6667", "16", "5", "20"])
    await button(page, "SDMA").click()
    await expect(rows).to_have_count(2)


async def test_a_profilers_folder_is_read_and_a_cut_off_file_is_named(page, visit, shared_data):
    await visit("#/bandwidth")
    folder = shared_data / "samples" / "ascend-profiler" / "pp2-dp2-4rank"

    await page.locator("input[webkitdirectory]").set_input_files(folder)
    await expect(page.get_by_label("Rank").locator("option")).to_have_text(["All", *"0123"])

    cut = (folder / "rank0" / "communication.json").read_bytes()[:5000]
    await page.locator("input[type=file]").first.set_input_files(
        {"name": "cut.json", "mimeType": "application/json", "buffer": cut}
    )
    await expect(page.locator(".notice.error")).to_contain_text(re.compile("cut.json", re.I))


@pytest.fixture
async def serve(page):
    """The service's own API over a cache filled by hand: Kubernetes would refuse these names."""
    offline = Offline()
    api = ApiServer(offline.scheduler, offline.settings, Metrics(), lambda: True)
    app = api_app(api)
    server = TestServer(app)

    async def start(*manifests, middlewares=()):
        offline.put(*manifests)
        app.middlewares.extend(middlewares)
        await server.start_server()
        await page.goto(str(server.make_url("/")))
        return offline

    async with api:
        yield start
        await page.close()
        await server.close()


async def test_names_full_of_markup_show_as_text(page, serve):
    labels = {"xpu-extender.io/pool": MARKUP}
    running, waiting = pods.job_pods(pods.indexed_job(MARKUP, 2, {GPU: 8}))
    running["spec"]["nodeName"] = MARKUP
    offline = await serve(nodes.stock_nvidia_node(MARKUP, rack=MARKUP, labels=labels), running)
    offline.put(waiting)
    offline.passing(waiting)

    async def shows_as_text(locator):
        await expect(locator).to_contain_text(MARKUP)
        assert await page.locator("main img, main b").count() == 0

    await button(page, f"default/{MARKUP}").click()
    await shows_as_text(page.get_by_role("region", name="Picked job"))
    await page.get_by_role("searchbox").fill(MARKUP)
    await button(page, f"{MARKUP} node").click()
    await page.reload()
    await shows_as_text(details(page).get_by_role("heading", level=2))
    for view in ("Pools", "Pending"):
        await page.get_by_role("link", name=view).click()
        await expect(page).to_have_title(f"{view} · xpu-extender")
        await shows_as_text(page.get_by_role("article"))


async def test_a_service_that_wants_a_token_is_given_the_one_typed(page, serve):
    @web.middleware
    async def guard(request, handler):
        if request.method == "POST" and request.headers.get("Authorization") != "Bearer sesame":
            return web.json_response({"code": "unauthenticated"}, status=401)
        return await handler(request)

    await serve(nodes.stock_nvidia_node("a"), middlewares=[guard])

    await page.get_by_label("Kubernetes bearer token").fill(" sesame ")
    await button(page, "Continue").click()

    await drawn(page, devices=8)


async def test_a_failed_run_shows_as_that_with_no_figures(page, visit):
    await visit("#/bandwidth")
    await expect(page.get_by_text("Drop files or folders here")).to_be_visible()

    await page.evaluate(DROP, [[name, "Test NCCL failure"] for name in ("10.log", "9.log")])

    runs = page.get_by_role("region", name="Benchmark runs").locator("tbody tr")
    await expect(runs).to_have_text([re.compile(r"^9\.log.*failed"), re.compile(r"^10\.log")])
    await expect(page.get_by_role("region", name="Transports")).to_have_count(0)
