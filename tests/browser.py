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
import tempfile
import time
from pathlib import Path

import pytest
from helpers import ROOT, pixels_of
from playwright.sync_api import sync_playwright

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"),
    # No other host can be reached. Playwright's own way of blocking requests would turn off the cache.
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
    "--js-flags=--max-optimized-bytecode-size=0 --no-maglev",  # Short visits never repay the optimising compilers.
]
# Without a GPU, every frame of an animation is drawn by the CPU.
_STOP_ANIMATIONS = """
const style = new CSSStyleSheet();
style.replaceSync("*, ::before, ::after { animation: none !important; transition: none !important; }");
document.adoptedStyleSheets.push(style);
"""
_WATCH_FOR_POP_UPS = """
const watcher = new MutationObserver(
    () => document.querySelectorAll(".toast-body").forEach(one => reportPopUp(one.textContent)));
watcher.observe(document, {childList: true, subtree: true});
addEventListener("beforeunload", () => watcher.disconnect());  // A page that is being left loses its connection.
"""


def chromium_path():
    names = os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"
    if found := next(filter(None, map(shutil.which, filter(None, names))), None):
        return found
    (pytest.fail if os.environ.get("STYLEGAN_TEST_REQUIRE_BROWSER") else pytest.skip)("needs Chromium, or $CHROMIUM")


@contextlib.contextmanager
def explorer(*arguments):
    """The process, with its `url`, and a function `errors` that gives what it has written to stderr."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-u", ROOT / "visualizer.py", *arguments, f"--port={port}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        (log := Path(folder, "stderr.txt")).open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):
        try:
            process.errors = log.read_text
            address = re.search(r"http://\S+/", process.stdout.readline())
            assert address, process.errors()
            process.url = address[0]
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


@contextlib.contextmanager
def chromium():
    """A browser whose tabs share one cache, so that only the first has to download and compile a page's scripts."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(profile, executable_path=chromium_path(), args=_FLAGS) as browser,
    ):
        yield browser


class Page:
    """A tab of the browser. Requests for other sites are listed in `foreign`, and pop-ups and errors in `faults`."""

    def __init__(self, browser, url, width=1280):
        self.tab, self.foreign, self.faults = browser.new_page(), [], []
        self.tab.set_viewport_size({"width": width, "height": 800})
        self.tab.on("pageerror", lambda error: self.faults.append(str(error)))
        self.tab.expose_function("reportPopUp", lambda text: self.faults.append(text))
        self.tab.add_init_script(_WATCH_FOR_POP_UPS + _STOP_ANIMATIONS)
        self.tab.set_default_timeout(60_000)
        self.tab.on("request", lambda request: self._note(request.url, url))
        self.tab.goto(url)

    def _note(self, address, site):
        if not address.startswith((site, "blob:", "data:")):
            self.foreign.append(address)

    def pixels(self, name="picture"):
        return pixels_of(io.BytesIO(self.file_of(name)))

    def file_of(self, name, place=0):
        return self.tab.request.get(self.images(name).nth(place).get_attribute("src")).body()

    def images(self, name):
        return self.tab.locator(f"#{name} img")

    def text(self, name):
        return self.tab.locator(f"#{name} :is(textarea, input)").input_value()

    def message(self):
        return self.text("message")

    def download(self, name):
        with self.tab.expect_download() as download:
            self.tab.get_by_text(name, exact=True).click()
        return download.value.path()

    def open_tab(self, name):
        self.tab.get_by_role("tab", name=name, exact=True).click()

    def type(self, label, value):
        self.number(label).fill(str(value))

    def number(self, label):
        """The field of a number, or of a slider."""
        field = self.tab.get_by_label(label, exact=True).or_(
            self.tab.get_by_label(f"number input for {label}", exact=True)
        )
        return field.and_(self.tab.locator("input[type=number]"))

    def choose(self, label, option):
        self.tab.get_by_label(label, exact=True).click()
        self.tab.get_by_role("option", name=option, exact=True).click()

    def click(self, name):
        self.tab.get_by_role("button", name=name, exact=True).click()

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.message()
            self.tab.wait_for_timeout(100)
