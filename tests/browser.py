"""The explorer in a process of its own, and a headless Chromium on its page."""

import contextlib
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from helpers import ROOT, pixels_of
from playwright.sync_api import sync_playwright

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def chromium_path():
    names = os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"
    if found := next(filter(None, map(shutil.which, filter(None, names))), None):
        return found
    (pytest.fail if os.environ.get("STYLEGAN_TEST_REQUIRE_BROWSER") else pytest.skip)("needs Chromium, or $CHROMIUM")


@contextlib.contextmanager
def explorer(*arguments):
    """The process, with its `url`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-u", ROOT / "visualizer.py", *arguments, f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = re.search(r"http://\S+/", process.stdout.readline())[0]
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path(), args=_FLAGS)


class Page:
    """Requests for other hosts are stopped, and listed in `foreign`."""

    def __init__(self, browser, url):
        self.tab, self.foreign = browser.new_page(viewport={"width": 1280, "height": 800}), []
        self.tab.set_default_timeout(60_000)
        self.tab.route(lambda address: not address.startswith(url), self._refuse)
        self.tab.goto(url)

    def _refuse(self, route):
        self.foreign.append(route.request.url)
        route.abort()

    def pixels(self, name="picture"):
        response = self.tab.request.get(self.tab.locator(f"#{name} img").get_attribute("src"))
        return pixels_of(io.BytesIO(response.body()))

    def message(self):
        return self.tab.locator("#message :is(textarea, input)").input_value()

    def open_tab(self, name):
        self.tab.get_by_role("tab", name=name, exact=True).click()

    def type(self, label, value):
        """Into a number, or the number of a slider."""
        field = self.tab.get_by_label(label, exact=True).or_(
            self.tab.get_by_label(f"number input for {label}", exact=True)
        )
        field.and_(self.tab.locator("input[type=number]")).fill(str(value))

    def choose(self, label, option):
        self.tab.get_by_label(label, exact=True).click()
        self.tab.get_by_role("option", name=option, exact=True).click()

    def click(self, name):
        self.tab.get_by_role("button", name=name).click()

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.message()
            self.tab.wait_for_timeout(100)
