"""The page, in headless Chromium."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click
from playwright.async_api import Browser, Page, async_playwright


@asynccontextmanager
async def open_browser() -> AsyncIterator[Browser]:
    program = shutil.which("chromium")
    if program is None:
        raise click.ClickException("this benchmark opens the page in Chromium; put it on PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program) as browser,
    ):
        yield browser


async def open_page(browser: Browser, url: str) -> Page:
    """With an empty cache. Returns once the map is drawn."""
    page = await browser.new_page(viewport={"width": 1366, "height": 768})
    await page.goto(url)
    await page.wait_for_selector("canvas[data-zoom]", timeout=120_000)
    return page
