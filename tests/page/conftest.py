"""The page in the system's Chromium. Every test also checks that it stays quiet and at home."""

import runpy
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def built_page():
    runpy.run_path(str(Path(__file__).parents[2] / "web" / "build.py"))["build"]()


@pytest.fixture(scope="module")
async def browser(built_page):
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    program = next(found, None) or pytest.skip("no Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    context = await browser.new_context(
        viewport={"width": 1366, "height": 768},
        reduced_motion="reduce",
        permissions=["clipboard-read", "clipboard-write"],
    )
    context.set_default_timeout(PATIENCE_MS)
    faults, hosts = [], set()
    context.on("weberror", lambda event: faults.append(event.error))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield await context.new_page()
    await context.close()
    assert (faults, hosts) == ([], {"127.0.0.1"})
