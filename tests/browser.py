"""One Chromium for all pages of a test process, driven over its DevTools pipe."""

import itertools
import json
import os
import re
import select
import shutil
import subprocess
from contextlib import contextmanager

import pytest

FLAGS = """headless disable-gpu disable-quic no-first-run disable-background-networking
    disable-component-update disable-sync remote-debugging-pipe"""
LOGGED = "Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"
SCRIPT = r"(?s)(?<=<script>).*?(?=</script>)"
"""Leaflet's code names addresses that it never asks for, and its buttons point to #."""
PATIENCE = 120


@contextmanager
def start(profile):
    if os.name != "posix":
        pytest.skip("Chromium's pipes are opened through a POSIX shell")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    command = [program, *(f"--{flag}" for flag in FLAGS.split()), f"--user-data-dir={profile}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    # Chromium takes commands on descriptor 3 and answers on 4. It ends when they are closed.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*shell, *command, "about:blank"], **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


class Browser:
    def __init__(self, process):
        self.process, self.numbers = process, itertools.count(1)
        self.unread, self.events = b"", []

    def open_page(self, path):
        """The page as Chromium has built it, which must log nothing and point to no other file."""
        page, logged = self._load(path)
        assert not logged, f"the page logged {logged}"
        sources = set(re.findall(r'(?:src|href)="([^#].{4})', re.sub(SCRIPT, "", page)))
        assert sources == {"data:"}, f"the page points to {sources}"
        assert "<b>" not in page, "text became markup"
        return page

    def _load(self, path):
        """In a tab of its own, so that nothing that one page logs is put down to the next."""
        target = self._call("Target.createTarget", url="about:blank")["targetId"]
        tab = self._call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        self.events.clear()
        for domain in ("Log", "Page", "Runtime"):
            self._call(f"{domain}.enable", tab)
        self._call("Page.setLifecycleEventsEnabled", tab, enabled=True)
        went = self._call("Page.navigate", tab, url=path.as_uri())
        assert "errorText" not in went, f"{path} cannot be opened: {went}"
        while not any(_ends_load(event, went["loaderId"]) for event in self.events):
            self.events.append(self._receive())
        built = self._call("Runtime.evaluate", tab, expression="document.documentElement.outerHTML")
        self._call("Target.closeTarget", targetId=target)
        ours = (event for event in self.events if event.get("sessionId") == tab)
        return built["result"]["value"], [
            event["params"] for event in ours if event.get("method") in LOGGED
        ]

    def _call(self, method, tab=None, **parameters):
        request = {"id": next(self.numbers), "method": method, "params": parameters}
        if tab:
            request["sessionId"] = tab
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE)
            assert ready, "Chromium does not answer"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)


def _ends_load(event, loader):
    told = event["params"] if event.get("method") == "Page.lifecycleEvent" else {}
    return told.get("name") == "load" and told["loaderId"] == loader
