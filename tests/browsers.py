"""The Playwright browser in which pages are used: Chromium, or the one that AGRIUQ_BROWSER names.

    AGRIUQ_BROWSER=firefox pytest tests/field/test_viewer.py

    AGRIUQ_BROWSER=webkit xvfb-run pytest tests/field/test_trial_page.py

All are the system's own, found on the PATH: Debian's chromium, firefox-esr and webkit2gtk-driver.
Firefox needs Playwright 1.60, since 1.66 sends it a command that it does not know.
"""

import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests import webkit
from tests.browser import FLAGS

NAME = os.environ.get("AGRIUQ_BROWSER", "chromium")
PROGRAMS = {
    "chromium": ("chromium", "chromium-browser"),
    "firefox": ("firefox-esr", "firefox"),
    "webkit": ("WebKitWebDriver",),
}
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 720}

only_in_chromium = pytest.mark.skipif(NAME != "chromium", reason="only Chromium emulates this")


@pytest.fixture(scope="module")
def web_browser():
    """A Playwright `Browser`. It ends with the module, since Playwright holds the event loop."""
    if not (program := next(filter(None, map(shutil.which, PROGRAMS[NAME])), None)):
        pytest.skip(f"{NAME} is not on the PATH")
    if NAME == "webkit":
        with webkit.start(program) as browser:
            yield browser
        return
    with sync_playwright() as playwright, closing(_launch(playwright, program)) as browser:
        yield browser


def _launch(playwright, program):
    if NAME == "firefox":
        # This channel drives a stock Firefox, over WebDriver BiDi.
        return playwright.firefox.launch(channel="moz-firefox", executable_path=program)
    flags = [f"--{flag}" for flag in FLAGS.split() if flag.startswith(("disable", "no-"))]
    return playwright.chromium.launch(executable_path=program, args=flags)
