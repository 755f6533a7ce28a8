"""The explorer, as a browser sees it."""

import importlib.util
import json

import numpy as np
import psutil
import pytest
import torch
from browser import Page, chromium, chromium_path, explorer
from conformance import snapshot
from helpers import ROOT, encode, fail, model_file, pixels_of

import stylegan
from dnnlib.errors import UserError
from stylegan.perception import weights
from stylegan.tools import inspection
from stylegan_cli.explorer.shelf import Shelf

pytest.importorskip("gradio")

MARKUP = "<img src=x onerror=alert(1)><b>bold"
STYLEGAN2, STYLEGAN3 = "00001-run/network-snapshot-000004.pkl", f"00000-{MARKUP}/g.pkl"
ATTRIBUTES = "00000-scans/g.pkl"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    named = snapshot("sg3t_cond_gray")["G_ema"]
    named.class_names = [MARKUP, *map(str, range(1, named.c_dim))]
    scans = stylegan.load(ROOT / "tests/released/run-2/export.safetensors")
    for name, G in ((STYLEGAN2, snapshot("sg2_rgb")["G_ema"]), (STYLEGAN3, named), (ATTRIBUTES, scans)):
        (folder / name).parent.mkdir()
        stylegan.export(folder / name, G)
    ticks = [{"Progress/kimg": {"mean": kimg}, "Loss/G/loss": {"mean": 1 / (1 + kimg)}} for kimg in range(5)]
    (folder / STYLEGAN2).with_name("stats.jsonl").write_text("".join(json.dumps(tick) + "\n" for tick in ticks))
    (folder / "0-damaged.pkl").write_bytes(b"nonsense")
    return folder


@pytest.fixture(scope="module")
def served(runs):
    chromium_path()
    weights.fetch("resnet18")  # With its detector in the cache, even a projection gives it no reason to go online.
    with explorer(runs, f"--capture-dir={runs / 'captures'}") as process, chromium() as browser:
        yield process, browser


@pytest.fixture
def page(served):
    page = Page(served[1], served[0].url)
    yield page
    page.tab.close()


def shows(page, pictures, name="picture"):
    (expected,) = pictures

    def matches():
        got = page.pixels(name)
        return got.shape == expected.shape and np.abs(got.astype(int) - expected).max() <= 1

    page.wait_until(matches)
    return expected


class TestInABrowser:
    def test_controls_change_the_picture(self, page, runs):
        G = stylegan.load(runs / STYLEGAN2)
        seen = [shows(page, stylegan.generate(G, [0]))]
        page.type("Seed", 5)
        seen.append(shows(page, stylegan.generate(G, [5])))
        page.type("Truncation", 0.5)
        ws, donor = stylegan.map_seeds(G, [5, 1000], 0.5).split(1)
        seen.append(shows(page, stylegan.synthesize(G, ws)))
        page.tab.get_by_role("checkbox", name="1", exact=True).first.check()
        ws[:, 1] = donor[:, 1]
        seen.append(shows(page, stylegan.synthesize(G, ws)))
        page.open_tab("Edit")
        page.type("Amount", 2)
        ws += 2 * stylegan.find_directions(G)[0]
        seen.append(shows(page, stylegan.synthesize(G, ws)))
        page.open_tab("Noise")
        page.tab.get_by_role("radio", name="none").check()
        seen.append(shows(page, stylegan.synthesize(G, ws, noise_mode="none")))
        assert np.abs(np.diff(np.array(seen, int), axis=0)).max((1, 2, 3)).min() > 2

        with page.tab.expect_download() as download:
            page.tab.get_by_text("Download its w").click()
        np.testing.assert_allclose(np.load(download.value.path())["w"], ws, atol=1e-5)
        with page.tab.expect_download() as download:
            page.tab.get_by_text("Download it", exact=True).click()
        assert np.array_equal(pixels_of(download.value.path()), page.pixels())
        page.click("Save on the server")
        page.wait_until(lambda: "Saved" in page.message())
        assert np.array_equal(pixels_of(runs / "captures/00000.png"), page.pixels())

        page.open_tab("Layers")
        page.choose("Layer", "b8.conv1")
        with inspection.watching(G) as outputs:
            next(stylegan.synthesize(G, ws, noise_mode="none"))
        shows(page, [inspection.show_channels(outputs["b8.conv1"][:3], normalise=True)], "activations")
        assert page.pixels("spectrum").shape == (8, 8, 3)
        page.open_tab("Curves")
        page.tab.locator("#curves img").wait_for()

    def test_stylegan3_has_classes_and_moves_and_names_stay_text(self, page, runs):
        G = stylegan.load(runs / STYLEGAN3)
        page.pixels()
        page.choose("Model", STYLEGAN3)
        shows(page, stylegan.generate(G, [0], class_idx=0))
        assert page.tab.get_by_label("Class", exact=True).input_value() == MARKUP
        page.choose("Class", "2")
        page.open_tab("Move")
        page.type("Right", 0.25)
        page.type("Degrees anticlockwise", 30)
        shows(page, stylegan.generate(G, [0], class_idx=2, translate=(0.25, 0), rotate=30))
        page.choose("Model", "0-damaged.pkl")
        page.wait_until(lambda: "0-damaged.pkl" in page.message())
        assert page.tab.locator("img[src=x], b").count() == 0

    def test_attributes_are_typed(self, page, runs):
        page.pixels()
        page.choose("Model", ATTRIBUTES)
        shows(page, stylegan.generate(G := stylegan.load(runs / ATTRIBUTES), [0], class_idx="sex=f,age=38.8"))
        page.tab.get_by_label("Label", exact=True).fill("sex=m,age=60")
        page.tab.keyboard.press("Enter")
        shows(page, stylegan.generate(G, [0], class_idx="sex=m,age=60"))
        page.choose("Model", STYLEGAN3)
        shows(page, stylegan.generate(stylegan.load(runs / STYLEGAN3), [0], class_idx=0))

    def test_a_number_past_its_range_gets_a_message(self, page):
        before = page.pixels()
        for label, usual, absurd, answer in (
            ("Truncation", 1, (1e30, ""), "Truncation takes a number from -1 to 2."),
            ("Seed", 0, (1e30,), "A seed is a whole number from 0 to 4294967295."),
        ):
            for value in absurd:
                page.type(label, value)
                page.wait_until(lambda answer=answer: page.message() == answer)
                page.type(label, usual)
                page.wait_until(lambda: not page.message())
        shows(page, [before])

    def test_a_bad_upload_gets_a_message_and_a_good_one_is_projected(self, page, runs):
        before = page.pixels()
        page.open_tab("Project")
        page.click("Project it")
        page.wait_until(lambda: page.message() == "Upload a picture first.")
        page.tab.get_by_role("radio", name="resnet18").check()
        page.type("Steps", 10)
        for name, data, answer in (
            ("notes.png", b"text", "Cannot use notes.png"),
            ("a.jpg", encode(~before, "jpeg"), "dB"),
        ):
            if clear := page.tab.locator("#upload").get_by_label("Clear").all():
                clear[0].click()
            page.tab.locator("#upload input").set_input_files({"name": name, "mimeType": "image/png", "buffer": data})
            page.tab.locator("#upload").get_by_label("Clear").wait_for()
            page.click("Project it")
            page.wait_until(lambda answer=answer: answer in page.message())
        page.wait_until(lambda: not np.array_equal(page.pixels(), before))
        page.click("Back to the seed")
        shows(page, [before])

    def test_it_keeps_to_this_machine_and_to_its_own_files(self, served, page, runs):
        page.pixels()
        process = served[0]
        connections = psutil.Process(process.pid).net_connections()
        assert {end.ip for each in connections for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
        assert page.foreign == []
        assert page.tab.request.get(f"{process.url}config").json()["analytics_enabled"] is False
        assert page.tab.request.get(f"{process.url}gradio_api/file={runs / STYLEGAN2}").status == 403


def test_the_shelf_opens_only_what_it_was_given(tmp_path):
    (given := tmp_path / "given").mkdir()
    outside = model_file(tmp_path, "sg2_rgb")
    model_file(given, "sg3t_rgb")
    (given / "link.pkl").symlink_to(outside)
    (given / "parent").symlink_to(tmp_path)
    shelf = Shelf([given], torch.device("cpu"))
    assert shelf.labels() == ["sg3t_rgb.pkl"]
    for label in (str(outside), "../sg2_rgb.pkl", "link.pkl"):
        with pytest.raises(UserError, match="no longer there"):
            shelf.open(label)


def test_mistakes(tmp_path, monkeypatch):
    assert "Name a model file" in fail("explore")
    assert "does not exist" in fail("explore", tmp_path / "missing")
    assert "There is no model" in fail("explore", tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install gradio" in fail("explore", tmp_path)
