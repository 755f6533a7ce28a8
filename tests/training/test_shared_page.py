"""The web page of a shared model, in Chromium with the real ONNX Runtime Web."""

import base64
import contextlib
import functools
import http.server
import io
import os
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from browser import Page, chromium
from conformance import error, snapshot
from helpers import pixels_of, succeed

import stylegan

RUNTIME = Path(sys.prefix, "onnxruntime-web")


@contextlib.contextmanager
def served(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sg2ada_cond_orig", "sg3t_cond_gray"])
def test_the_page_draws_the_pictures_that_we_do(name, tmp_path):
    if not RUNTIME.is_dir():
        (pytest.fail if os.environ.get("STYLEGAN_TEST_REQUIRE_BROWSER") else pytest.skip)("needs npm, and `make test`")
    G = snapshot(name)["G_ema"]
    G.class_names = ["</script><h1>", *map(str, range(1, G.c_dim))]
    stylegan.export(tmp_path / "a.pkl", G)
    succeed("export", f"--network={tmp_path / 'a.pkl'}", f"--dest={tmp_path}/site/", f"--web-runtime={RUNTIME}")

    if hasattr(G.synthesis, "input"):
        G.synthesis.input.transform.copy_(torch.eye(3))  # The file has another, which sampling ignores.
    ws, psi = stylegan.map_seeds(G, [1, 2], class_idx=1), torch.tensor([0.5, 1])
    graph = onnxruntime.InferenceSession(tmp_path / "site/synthesis.onnx")
    (images,) = graph.run(None, {"w": ws.numpy(), "truncation": psi.numpy()})
    truncated = G.mapping.w_avg.lerp(ws, psi[:, None, None])
    assert error(torch.from_numpy(images), G.synthesis(truncated, noise_mode="const")) < 1e-3

    with served(tmp_path / "site") as url, chromium() as browser:
        page, errors = Page(browser, url), []
        tab = page.tab
        tab.on("pageerror", errors.append)

        def drawn():
            tab.wait_for_selector("#picture[aria-busy=false]")
            data = tab.locator("#picture").evaluate("canvas => canvas.toDataURL()").partition(",")[2]
            return pixels_of(io.BytesIO(base64.b64decode(data)))[..., : G.img_channels].astype(int)

        def assert_shows(ws):
            assert np.abs(drawn() - next(stylegan.synthesize(G, ws))).max() <= 1

        assert_shows(stylegan.map_seeds(G, [0], class_idx=0))
        assert tab.locator("#from option").first.text_content() == G.class_names[0]
        tab.locator("#from").get_by_label("Seed").fill("4000000000")
        tab.locator("#from").get_by_label("Class").select_option("2")
        tab.get_by_label("Truncation").fill("0.5")
        assert_shows(start := stylegan.map_seeds(G, [4_000_000_000], 0.5, class_idx=2))
        tab.get_by_label("Morph").fill("0.25")
        assert_shows(start.lerp(stylegan.map_seeds(G, [1], 0.5, class_idx=0), 0.25))

        page.click("Play the morph")
        tab.wait_for_function("document.querySelector('#sliders input').valueAsNumber > 0.3")
        page.click("Pause the morph")
        tab.locator("#to").get_by_label("Seed").fill("-1")
        tab.wait_for_selector("#status:has-text('A seed is a whole number')")
        assert (page.foreign, errors) == ([], [])
