"""WebKitGTK over WebDriver, behind the few calls of Playwright that `test_trial_page.py` makes.

Playwright drives only its own build of WebKit. This needs a screen, such as that of `xvfb-run`.
Its window gets no narrower than about 450 pixels.
"""

import base64
import json
import socket
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

KEYS = {"Enter": "\ue007", "Tab": "\ue004"}
PATIENCE = 60


@contextmanager
def start(driver):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([driver, f"--port={port}"]) as process:
        try:
            wait_until(lambda: is_listening(port))
            address = f"http://127.0.0.1:{port}/session"
            yield SimpleNamespace(new_context=lambda viewport: Window(address, viewport))
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "WebKit does not get there"
        time.sleep(0.05)


class Window:
    """One session, which stands for Playwright's context, page, keyboard and mouse."""

    def __init__(self, address, viewport):
        self.address = address
        self.address += "/" + self.call("", {"capabilities": {}})["sessionId"]
        self.keyboard = SimpleNamespace(press=self.press)
        self.mouse = SimpleNamespace(click=self.click_at, move=self.move, wheel=self.wheel)
        self.pointer = {"x": 0, "y": 0}
        frame = self.evaluate(
            "({width: outerWidth - innerWidth, height: outerHeight - innerHeight})"
        )
        self.call("/window/rect", {side: viewport[side] + frame[side] for side in frame})

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.address + path, data, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE) as answer:
            return json.load(answer)["value"]

    def close(self):
        self.call("", method="DELETE")

    def new_page(self):
        return self

    def on(self, event, listener):
        """WebDriver reports no errors of a page, so only the tests' assertions show them."""

    def goto(self, url):
        self.call("/url", {"url": url})

    def evaluate(self, expression):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def wait_for_function(self, function):
        wait_until(lambda: self.evaluate(f"({function})()"))

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))

    def click(self, selector):
        found = f"document.querySelector({selector!r})"
        self.evaluate(f"{found}.scrollIntoView({{block: 'center', inline: 'center'}})")
        box = self.evaluate(f"{found}.getBoundingClientRect().toJSON()")
        self.click_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def fill(self, selector, text):
        self.enter(selector, text, "input")

    def select_option(self, selector, text):
        self.enter(selector, text, "change")

    def enter(self, selector, text, event):
        found = f"document.querySelector({selector!r})"
        self.evaluate(f"{found}.focus()")
        self.evaluate(f"{found}.value = {text!r}")
        self.evaluate(f"{found}.dispatchEvent(new Event({event!r}))")

    def act(self, kind, *actions):
        self.call("/actions", {"actions": [{"type": kind, "id": kind, "actions": actions}]})

    def press(self, key):
        self.act("key", *({"type": step, "value": KEYS[key]} for step in ("keyDown", "keyUp")))

    def move(self, x, y):
        self.pointer = {"x": round(x), "y": round(y)}
        self.act("pointer", {"type": "pointerMove", **self.pointer})

    def click_at(self, x, y):
        self.move(x, y)
        self.act("pointer", *({"type": step, "button": 0} for step in ("pointerDown", "pointerUp")))

    def wheel(self, across, down):
        self.act("wheel", {"type": "scroll", "deltaX": across, "deltaY": down, **self.pointer})
