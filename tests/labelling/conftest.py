"""The browser in which the page of `agriuq label` is tested, and cheaper projects."""

import shutil
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from agriuq.datasets.weak import reading
from tests import browser

PATIENCE_MS = 300_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def few_sampled_blocks():
    """Fewer random blocks for the draft. Reading them is most of what a small project costs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_SAMPLED_BLOCKS", 12)
        yield


@pytest.fixture
def tabs():
    """A function that opens an address in a new tab. No tab may fail or ask another host."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    flags = [f"--{flag}" for flag in browser.FLAGS.split() if flag.startswith(("disable", "no-"))]
    errors, hosts = [], set()
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=flags)) as chromium,
    ):
        context = chromium.new_context(viewport={"width": 1280, "height": 720})
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))

        def open_tab(address):
            page = context.new_page()
            page.goto(address)
            expect(page.locator(".leaflet-control-scale")).to_be_visible()
            return page

        yield open_tab
    assert not errors and hosts == {"127.0.0.1"}
