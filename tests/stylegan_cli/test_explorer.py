"""The explorer, as a browser sees it."""

import importlib.util
import io
import json
import time

import av
import numpy as np
import PIL.Image
import psutil
import pytest
import torch
from browser import Page, chromium, chromium_path, explorer
from generators import generator, generator_file
from helpers import ROOT, encode, fail, fine_tuned, model_file, pixels_of
from runs import wait_until

import stylegan
from dnnlib.errors import UserError
from stylegan.networks import stylegan2
from stylegan.perception import weights
from stylegan.tools import inspection
from stylegan.tools.projection import psnr

pytest.importorskip("gradio")

import gradio as gr

from stylegan_cli.explorer import _actions
from stylegan_cli.explorer._jobs import Job
from stylegan_cli.explorer._settings import carried_over, remembered
from stylegan_cli.explorer._tabs import BrowserTabs, ProjectionTask, Settings
from stylegan_cli.explorer._updates import PageUpdater
from stylegan_cli.explorer._views import Scene
from stylegan_cli.explorer.layout import lay_out
from stylegan_cli.explorer.models import ModelStore

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)><b>bold"
STYLEGAN2, STYLEGAN3 = "00001-run/network-snapshot-000004.pkl", f"00000-{MARKUP}/g.pkl"
ATTRIBUTES, RECTANGLE, TUNED = "00000-scans/g.pkl", "00000-wide/g.safetensors", "00001-run/network-best.pkl"
# The label that each kind of model should have after class 3 was chosen for StyleGAN3, and an order that goes on from
# there through every ordered pair of kinds.
LABELS = {STYLEGAN2: None, STYLEGAN3: 3, ATTRIBUTES: "sex=f,age=38.8", RECTANGLE: None}
EVERY_PAIR = [list(LABELS)[index] for index in (2, 3, 0, 1, 3, 2, 0, 2, 1, 0, 3, 1)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    named = generator("sg3t_cond_gray")
    named.class_names = [MARKUP, *map(str, range(1, named.c_dim))]
    scans = stylegan.load(ROOT / "tests/released/run-2/export.safetensors")
    plain, wide = generator("sg2_rgb"), stylegan2.Generator(8, 0, 64, 16, 4, channel_max=8, init_res=[2, 4])
    models = {STYLEGAN2: plain, STYLEGAN3: named, ATTRIBUTES: scans, RECTANGLE: wide, TUNED: fine_tuned(plain)}
    for name, G in models.items():
        (folder / name).parent.mkdir(exist_ok=True)
        stylegan.export(folder / name, G)
    ticks = [{"Progress/kimg": {"mean": kimg}, "Loss/G/loss": {"mean": 1 / (1 + kimg)}} for kimg in range(5)]
    (folder / STYLEGAN2).with_name("stats.jsonl").write_text("".join(json.dumps(tick) + "\n" for tick in ticks))
    (folder / "0-damaged.pkl").write_bytes(b"nonsense")
    return folder


@pytest.fixture(scope="class")
def served(runs):
    chromium_path()
    weights.fetch("resnet18")  # With its detector in the cache, even a projection gives it no reason to go online.
    with explorer(runs, f"--capture-dir={runs / 'captures'}") as process, chromium() as browser:
        yield process, browser


@pytest.fixture
def page(served, request):
    """A new tab, which may be parametrised with its width. Nothing may go wrong in it, or reach another machine."""
    process, browser = served
    earlier = len(process.errors())
    yield (page := Page(browser, process.url, getattr(request, "param", 1280)))
    connections = psutil.Process(process.pid).net_connections()
    page.tab.close()
    assert (page.foreign, page.faults) == ([], [])
    assert "Traceback" not in process.errors()[earlier:]
    assert {end.ip for each in connections for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}


def upload(page, name, data):
    if clear := page.tab.locator("#upload").get_by_label("Clear").all():
        clear[0].click()
    page.tab.locator("#upload input").set_input_files({"name": name, "mimeType": "image/png", "buffer": data})
    page.tab.locator("#upload").get_by_label("Clear").wait_for()
    page.click("Project it")


def shows(page, pictures, name="picture"):
    (expected,) = pictures

    def matches():
        got = page.pixels(name)
        return got.shape == expected.shape and np.abs(got.astype(int) - expected).max() <= 1

    page.wait_until(matches)
    return expected


class TestInABrowser:
    def test_controls_change_the_picture_and_refresh_follows_a_growing_run(self, page, runs):
        G = stylegan.load(runs / STYLEGAN2)
        seen = [shows(page, stylegan.generate(G, [0]))]
        page.type("Seed", 5)
        seen.append(shows(page, stylegan.generate(G, [5])))
        page.type("Truncation", 0.5)
        ws, donor = stylegan.map_seeds(G, [5, 1000], 0.5).split(1)
        seen.append(shows(page, stylegan.synthesize(G, ws)))
        page.open_tab("Mix")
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

        words = "Seed 5, truncation 0.5. Mixed with style 1 of seed 1000. Edited by +2 along pca0. Without noise."
        assert page.text("recipe") == f"{STYLEGAN2}\n{words}"
        np.testing.assert_allclose(np.load(page.download("Download its w"))["w"], ws, atol=1e-5)
        assert np.array_equal(pixels_of(page.download("Download it")), page.pixels())
        page.click("Save on the server")
        page.wait_until(lambda: "Saved" in page.message())
        assert np.array_equal(pixels_of(runs / "captures/00000.png"), page.pixels())

        page.open_tab("Layers")
        page.choose("Layer", "b8.conv1")
        with inspection.watching(G) as outputs:
            next(stylegan.synthesize(G, ws, noise_mode="none"))
        shows(page, [inspection.show_channels(outputs["b8.conv1"][:3], normalise=True)], "activations")
        assert page.pixels("spectrum").shape == (8, 8, 3)
        assert "+50 dB" in page.tab.locator("#scale").inner_text()

        page.open_tab("Curves")
        before = page.images("curves").get_attribute("src")
        with (runs / STYLEGAN2).with_name("stats.jsonl").open("a") as file:  # The run goes on.
            file.write(json.dumps({"Progress/kimg": {"mean": 9}, "Loss/G/loss": {"mean": 3}}) + "\n")
        page.click("Refresh")
        page.wait_until(lambda: page.images("curves").get_attribute("src") != before)

    @pytest.mark.parametrize("page", [360], indirect=True)
    def test_a_phone_shows_whole_names_which_stay_text_and_stylegan3_has_classes_and_moves(self, page, runs):
        page.wait_until(lambda: STYLEGAN2 in page.text("recipe"))
        overflow = "part => Math.max(part.scrollWidth - part.clientWidth, part.scrollHeight - part.clientHeight)"
        page.wait_until(lambda: page.tab.locator("#recipe textarea").evaluate(overflow) <= 2)
        assert page.tab.evaluate("document.documentElement.scrollWidth") <= 360
        page.tab.set_viewport_size({"width": 1280, "height": 800})

        G = stylegan.load(runs / STYLEGAN3)
        page.choose("Model", STYLEGAN3)
        shows(page, stylegan.generate(G, [0], class_idx=0))
        assert page.tab.get_by_label("Class", exact=True).input_value() == MARKUP
        page.open_tab("Move")
        page.choose("Class", "2")
        page.type("Right", 0.25)
        page.type("Degrees anticlockwise", 30)
        shows(page, stylegan.generate(G, [0], class_idx=2, translate=(0.25, 0), rotate=30))
        page.choose("Model", "0-damaged.pkl")
        page.wait_until(lambda: "0-damaged.pkl" in page.message())
        assert page.tab.locator("img[src=x], b").count() == 0

    @pytest.mark.slow
    def test_attributes_are_typed(self, page, runs):
        page.pixels()
        page.choose("Model", ATTRIBUTES)
        shows(page, stylegan.generate(G := stylegan.load(runs / ATTRIBUTES), [0], class_idx="sex=f,age=38.8"))
        page.tab.get_by_label("Label", exact=True).fill("sex=m,age=60")
        page.tab.keyboard.press("Enter")
        shows(page, stylegan.generate(G, [0], class_idx="sex=m,age=60"))
        page.tab.get_by_label("Label", exact=True).fill("sex")
        page.tab.keyboard.press("Enter")
        page.wait_until(lambda: page.message().startswith("Label: "))
        assert "--" not in page.message()

    @pytest.mark.slow
    def test_every_kind_of_model_follows_every_other_and_keeps_what_applies(self, page, runs):
        page.pixels()
        page.type("Seed", 7)
        page.choose("Model", STYLEGAN3)
        page.wait_until(lambda: STYLEGAN3 in page.text("recipe"))
        page.choose("Class", "3")
        page.wait_until(lambda: "class 3" in page.text("recipe"))
        models = {name: stylegan.load(runs / name) for name in LABELS}
        for name in EVERY_PAIR:
            page.choose("Model", name)
            shows(page, stylegan.generate(models[name], [7], class_idx=LABELS[name]))
            assert page.text("recipe").startswith(f"{name}\nSeed 7")
            assert page.number("Styles truncated").get_attribute("max") == str(models[name].num_ws)
            assert page.message() == ""

    @pytest.mark.slow
    def test_nothing_stale_stays_under_another_name(self, page, runs):
        page.pixels()
        page.choose("Model", RECTANGLE)
        page.wait_until(lambda: RECTANGLE in page.text("recipe"))
        page.open_tab("Edit")
        page.type("Direction", 50)
        page.type("Amount", 2)
        page.wait_until(lambda: "+2 along pca50" in page.text("recipe"))
        page.choose("Model", STYLEGAN2)
        shows(page, stylegan.generate(G := stylegan.load(runs / STYLEGAN2), [0]))
        assert "no direction 50" in page.message()
        assert page.number("Direction").get_attribute("max") == str(G.w_dim - 1)
        page.choose("Model", "0-damaged.pkl")
        page.wait_until(lambda: page.message().startswith("Model: "))
        page.wait_until(lambda: page.images("picture").count() == 0 and page.text("recipe") == "")
        assert page.tab.locator("a[download][href*=seed0000]").count() == 0
        page.choose("Model", STYLEGAN2)
        shows(page, stylegan.generate(G, [0]))

    @pytest.mark.slow
    def test_errors_name_a_control_that_is_in_use(self, page):
        before = page.pixels()
        page.open_tab("Mix")
        page.type("Second seed", "")
        for label, usual, absurd, answer in (
            ("Truncation", 1, (1e30, ""), "Truncation takes a number from -1 to 2."),
            ("Seed", 0, (1e30,), "Seed takes a whole number from 0 to 4294967295."),
        ):
            for value in absurd:
                page.type(label, value)
                page.wait_until(lambda answer=answer: page.message() == answer)
                page.type(label, usual)
                page.wait_until(lambda: not page.message())
        shows(page, [before])
        page.tab.get_by_role("checkbox", name="1", exact=True).first.check()
        page.wait_until(lambda: page.message().startswith("Second seed takes"))

    def test_a_projection_is_watched_stopped_and_kept(self, page, runs):
        before = page.pixels()
        page.open_tab("Mix")
        page.tab.get_by_role("checkbox", name="1", exact=True).first.check()
        page.open_tab("Project")
        page.click("Project it")
        page.wait_until(lambda: page.message() == "Upload an image first.")
        page.tab.get_by_role("radio", name="resnet18").check()
        page.type("Steps", 2000)
        upload(page, "notes.png", b"text")
        page.wait_until(lambda: "Cannot use notes.png" in page.message())
        upload(page, "a.png", encode(~before))
        page.wait_until(lambda: "At step" in page.text("status"))
        assert np.array_equal(page.pixels("target"), ~before)

        page.tab.reload()
        page.wait_until(lambda: "At step" in page.text("status"))
        page.click("Stop")
        page.wait_until(lambda: "Stopped at step" in page.text("status"))
        G, ws = stylegan.load(runs / STYLEGAN2), np.load(page.download("Download its w"))["w"]
        result = shows(page, stylegan.synthesize(G, ws))
        shows(page, [result], "so_far")
        assert (ws[:, 0] == ws[:, 1]).all()  # The mix is gone.
        assert f"a.png. As shown, it matches the upload to {psnr(result, ~before):.1f} dB" in page.text("recipe")
        assert page.number("Seed").is_disabled()
        assert page.number("Truncation").is_disabled()

        page.choose("Model", TUNED)
        shows(page, stylegan.synthesize(stylegan.load(runs / TUNED), ws))
        assert f"made with {STYLEGAN2}" in page.text("recipe")
        page.choose("Model", RECTANGLE)
        page.wait_until(lambda: "The projection does not fit this model" in page.message())
        page.choose("Model", STYLEGAN2)
        shows(page, [result])
        page.click("Back to the seed")
        shows(page, [before])
        page.click("Show the projection")
        shows(page, [result])

    @pytest.mark.slow
    def test_a_reload_keeps_the_settings_and_tabs_do_not_disturb_each_other(self, served, page, runs):
        page.pixels()
        page.choose("Model", STYLEGAN3)
        page.wait_until(lambda: STYLEGAN3 in page.text("recipe"))
        page.choose("Class", "2")
        page.type("Seed", 9)
        G = stylegan.load(runs / STYLEGAN3)
        picture = shows(page, stylegan.generate(G, [9], class_idx=2))
        page.tab.reload()
        shows(page, [picture])
        assert page.number("Seed").input_value() == "9"

        other = Page(served[1], served[0].url)
        first = other.images("picture").get_attribute("src")
        for seed in range(1, 7):
            other.type("Seed", seed)
            other.wait_until(lambda seed=seed: f"Seed {seed}." in other.text("recipe"))
        assert not other.tab.request.get(first).ok  # Its own old files go.
        other.tab.close()
        assert np.array_equal(pixels_of(page.download("Download it")), page.pixels())

    @pytest.mark.slow
    def test_seeds_are_picked_from_the_gallery_and_become_a_film(self, page, runs):
        G = stylegan.load(runs / STYLEGAN2)
        shows(page, stylegan.generate(G, [0]), "gallery")
        page.click("Next seeds")
        shows(page, stylegan.generate(G, [24]), "gallery")
        for number, place in enumerate((2, 5), 1):
            page.images("gallery").nth(place).click()
            shows(page, stylegan.generate(G, [24 + place]))
            page.click("Add to the picks")
            page.wait_until(lambda number=number: f"pick {number}" in page.message())
        page.open_tab("Film")
        page.type("Seconds from image to image", 0.4)
        for button, words, frames in (
            ("Play a morph", "seeds 30, 31, 32", 40),
            ("Make a film of the picks", "2 picks", 20),
        ):
            page.click(button)
            page.wait_until(lambda words=words: f"{words}. Finished" in page.text("film_status"))
            assert PIL.Image.open(io.BytesIO(page.file_of("film"))).n_frames > frames / 2
            with av.open(str(page.download("Download the film"))) as video:
                assert len(list(video.decode(video=0))) == frames
        keyframes = np.load(page.download("Download its keyframes"))["w"]
        np.testing.assert_allclose(keyframes, stylegan.map_seeds(G, [26, 29]), atol=1e-5)
        page.choose("Model", TUNED)
        shows(page, stylegan.generate(stylegan.load(runs / TUNED), [26]), "picks")
        assert page.images("film").count() == 0

    @pytest.mark.slow
    def test_two_snapshots_stand_side_by_side_with_their_blend(self, page, runs):
        A, B = (stylegan.load(runs / name) for name in (STYLEGAN2, TUNED))
        page.pixels()
        page.open_tab("Compare")
        page.choose("Second model", TUNED)
        page.type("Share of the second model", 0.25)
        for name, G in {"left": A, "middle": stylegan.blend(A, B, share=0.25), "right": B}.items():
            shows(page, stylegan.generate(G, [0]), name)
        page.choose("What is blended", "Layers from 16 px up")
        shows(page, stylegan.generate(stylegan.blend(A, B, from_resolution=16, share=0.25), [0]), "middle")
        page.choose("Second model", STYLEGAN3)
        shows(page, stylegan.generate(stylegan.load(runs / STYLEGAN3), [0], class_idx=0), "right")
        assert "There is no blend" in page.text("comparison")
        assert page.images("middle").count() == 0

    def test_it_sends_no_analytics_and_serves_only_its_own_files(self, served, runs):
        process, browser = served
        assert browser.request.get(f"{process.url}config").json()["analytics_enabled"] is False
        assert browser.request.get(f"{process.url}gradio_api/file={runs / STYLEGAN2}").status == 403


def test_the_model_store_opens_only_what_it_was_given(tmp_path):
    (given := tmp_path / "given").mkdir()
    outside = model_file(tmp_path, "sg2_rgb")
    model_file(given, "sg3t_rgb")
    (given / "link.pkl").symlink_to(outside)
    (given / "parent").symlink_to(tmp_path)
    models = ModelStore([given], torch.device("cpu"))
    assert models.labels() == ["sg3t_rgb.pkl"]
    for label in (str(outside), "../sg2_rgb.pkl", "link.pkl"):
        with pytest.raises(UserError, match="no longer there"):
            models.open(label)


def test_the_model_store_reads_a_file_again_once_it_has_changed(tmp_path):
    models = ModelStore([model_file(tmp_path, "sg2_rgb").parent], torch.device("cpu"))
    first = models.open("sg2_rgb.pkl")
    assert models.open("sg2_rgb.pkl") is first
    stylegan.export(tmp_path / "sg2_rgb.pkl", tuned := fine_tuned(first.G))
    torch.testing.assert_close(models.open("sg2_rgb.pkl").G.state_dict(), tuned.state_dict())


def test_a_duplicated_tab_cannot_stop_the_originals_work(tmp_path):
    def work(report):
        while True:
            report(time.sleep(0.01))

    tabs = BrowserTabs(tmp_path)
    original = tabs.get("a")
    original.projection = ProjectionTask(Job(1, work), None, "a.png", "g.pkl")
    (duplicate := tabs.load("b", "a")).stop_projection()
    assert (original.projection.job.is_running, duplicate.projection.job.is_running) == (True, False)
    job = original.projection.job
    tabs.load("c", "a", is_reload=True).stop_projection()
    assert not job.is_running


def laid_out(models):
    """The components of a page that no browser shows, and their initial values."""
    with gr.Blocks():
        components = vars(lay_out(models.labels()))
    values = {name: getattr(component, "value", None) for name, component in components.items()}
    return components, values | {"mix_styles": [], "edit_styles": []}


def test_the_updates_for_every_kind_of_model_after_every_other_keep_what_applies(runs, tmp_path):
    components, values = laid_out(models := ModelStore([runs], torch.device("cpu")))
    updater, tab = PageUpdater(models, components, tabs := BrowserTabs(tmp_path)), tabs.get("a")
    tab.panels["tools"] = "Mix"
    list(updater.update(tab, values | {"model": STYLEGAN3, "seed": 7, "class_idx": "3"}))
    for name in EVERY_PAIR:
        (updates,), G = updater.update(tab, tab.settings.values | {"model": name}), models.open(name).G
        (expected,) = stylegan.generate(G, [7], class_idx=LABELS[name])
        assert np.abs(pixels_of(updates["picture"]).astype(int) - expected).max() <= 1
        assert updates["recipe"].startswith(f"{name}\nSeed 7")
        assert (updates["cutoff"]["maximum"], updates["message"]) == (G.num_ws, "")


def test_a_morph_synthesises_only_its_frames(tmp_path):
    models = ModelStore([generator_file(tmp_path, "sg2_rgb")], torch.device("cpu"))
    model, synthesised = models.open(*models.labels()), []
    model.G.synthesis.register_forward_pre_hook(lambda _, arguments: synthesised.append(len(arguments[0])))
    components, values = laid_out(models)
    values |= {"cutoff": model.G.num_ws, "seconds": 0.2}
    _actions.play_morph(Scene(models, components, tab := BrowserTabs(tmp_path).get("a"), values, model, None))
    wait_until(lambda: not tab.film.job.is_running)
    assert sum(synthesised) == tab.film.job.done == 4 * 5
    keyframes = np.load(io.BytesIO(tab.film.job.latest["film_w.npz"]))["w"]
    np.testing.assert_allclose(keyframes, stylegan.map_seeds(model.G, range(4)), atol=1e-5)


def test_a_label_that_is_a_bare_number_is_carried_over():
    G = stylegan2.Generator(8, 2, 8, 8, 1, channel_max=4)
    G.label_attributes = [{"name": "age", "mean": 40, "std": 20, "min": 0, "max": 90}]
    values = {"class_idx": "75", "mix_styles": [], "edit_styles": [], "cutoff": 4, "direction": 0}
    assert carried_over(remembered(values, G, Settings({})), G)["class_idx"] == "75"


def test_mistakes(tmp_path, monkeypatch):
    assert "Name a model file" in fail("explore")
    assert "does not exist" in fail("explore", tmp_path / "missing")
    assert "There is no model" in fail("explore", tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install gradio" in fail("explore", tmp_path)
