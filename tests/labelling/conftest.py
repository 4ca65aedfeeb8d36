"""The browser in which the page of `agriuq label` is tested, and cheaper projects."""

import os
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from agriuq.datasets.weak import reading
from tests.browsers import LAPTOP

PATIENCE_MS = int(os.environ.get("AGRIUQ_PATIENCE_MS", 300_000))
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def few_sampled_blocks():
    """Fewer random blocks for the draft. Reading them is most of what a small project costs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_SAMPLED_BLOCKS", 12)
        yield


@pytest.fixture
def tabs(web_browser):
    """A function that opens an address in a new tab. No tab may fail or ask another host."""
    errors, hosts = [], set()
    context = web_browser.new_context(viewport=LAPTOP)
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda event: errors.append(event.error))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))

    def open_tab(address, size=LAPTOP):
        page = context.new_page()
        page.set_viewport_size(size)
        page.goto(address)
        expect(page.locator(".leaflet-control-scale-line")).to_have_text(re.compile(r"\d"))
        return page

    yield open_tab
    context.close()
    assert not errors and hosts - {None} == {"127.0.0.1"}
