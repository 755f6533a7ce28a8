"""Input past any sensible size streams, or is refused with the limit that docs/limits.md gives."""

import importlib
import itertools
import json
import re

import numpy as np
import pytest
import torch
from helpers import ROOT, fail, succeed
from runs import flags

import stylegan
from dnnlib.errors import UserError
from dnnlib.text import MAX_NESTING
from stylegan import _limits
from stylegan.tools.projection import Schedule
from training.config.settings import Settings

MODEL = ROOT / "tests/released/run-1/export.safetensors"  # It draws at 8 px.
MANUAL = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
ALL_SEEDS, HUGE = "0-4294967295", 10**19


@pytest.fixture(autouse=True)
def _small_machine(monkeypatch, tmp_path):
    """The verdicts are then the same on every machine."""
    monkeypatch.setattr(_limits, "memory", lambda: 2**30)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def G():
    return stylegan.load(MODEL)


def assert_names(limit, message):
    if limit == "memory":
        assert "of memory, over this machine's limit of 1.0 GiB" in message
    else:
        assert re.search(rf"limit of {re.escape(limit)}(?![,\d]\d)", message), message
        assert limit.replace("e+", "e") in MANUAL


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f"generate --outdir=out --seeds={ALL_SEEDS} --grid", "1,048,576"),
        (f"generate --outdir=out --seeds={ALL_SEEDS} --batch={HUGE}", "1,048,576"),
        (f"generate --outdir=out --seeds={ALL_SEEDS} --batch=1000000", "memory"),
        (f"generate --outdir=out --seeds=0 --edit=pca0:1:{ALL_SEEDS}", "10,000,000"),
        ("generate --outdir=out --seeds=0 --trunc=1e300", "1e+20"),
        (f"mix --outdir=out --rows={ALL_SEEDS} --cols=1", "10,000,000"),
        ("mix --outdir=out --rows=0-9999 --cols=0-9999", "1,048,576"),
        (f"video --output=a.gif --seeds={ALL_SEEDS}", "10,000,000"),
        ("video --output=a.gif --seeds=0 --num-keyframes=1000000", "memory"),
        (f"video --output=a.gif --seeds=0 --num-keyframes={HUGE}", "10,000,000"),
        (f"video --output=a.gif --seeds=0 --num-keyframes=1 --grid={HUGE}", "1,048,576"),
        ("video --output=a.gif --seeds=0 --num-keyframes=1 --grid=256x1 --scale=32", "65,535"),
        ("video --output=a.mp4 --seeds=0 --num-keyframes=1 --grid=65x1 --scale=32", "16,384"),
        ("video --output=a.gif --seeds=0 --num-keyframes=1 --grid=200 --scale=32", "memory"),
        (f"video --output=a.gif --seeds=0 --w-frames={HUGE}000", "1e+20"),
        (f"metrics --metric-samples={HUGE}", "100,000,000"),
        ("metrics --gpus=60000", "memory"),
    ],
)
def test_commands_on_a_network_refuse_and_write_nothing(command, limit, tmp_path):
    assert_names(limit, fail(*command.split(), f"--network={MODEL}", "--device=cpu"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f"spectra calc --source=demo --dest=a.npz --mean=0 --std=1 --interp={HUGE}", "memory"),
        ("spectra stats --source=demo --resolution=65536", "67,108,864"),
        ("dataset --source=demo --dest=a.zip --resolution=65536", "67,108,864"),
        ("info demo --resolution=65536", "67,108,864"),
    ],
)
def test_commands_on_data_refuse_and_write_nothing(command, limit, tmp_path):
    assert_names(limit, fail(*command.split()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"batch": 10**12}, "1,048,576"),
        ({"batch": 2**20}, "memory"),
        ({"cbase": 10**8, "cmax": 10**5}, "memory"),
        ({"cbase": HUGE, "cmax": HUGE}, "1,048,576"),
        ({"cbase": HUGE, "cmax": HUGE, "cfg": "stylegan3-t", "resolution": 16}, "1,048,576"),
        ({"w_dim": HUGE}, "1,048,576"),
        ({"map_depth": 10**9}, "256"),
        ({"g_args": {"mapping_kwargs": {"num_layers": 10**9}}}, "256"),
        ({"g_args": json.loads("[" * 40 + "]" * 40)}, "32"),
        ({"grid": 10**5}, "1,048,576"),
        ({"resolution": 65536}, "67,108,864"),
        ({"blur_init_sigma": 1e12}, "1,000"),
        ({"workers": 10**6}, "1,024"),
        ({"gpus": 10**6}, "65,536"),
        ({"timeout": 1e12}, "100,000,000"),
        ({"kimg": 10**400}, "1e+100"),
        ({"gamma": 1e300}, "1e+20"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value,
)
def test_training_refuses_before_it_makes_a_run(settings, limit, tmp_path):
    assert_names(limit, fail("train", *flags(tmp_path, **settings)))
    assert not (tmp_path / "runs").exists()


def test_a_resolution_with_thousands_of_digits_is_refused():
    assert "resolution must be a side" in fail("train", "--data=demo", f"--resolution={'9' * 5000}")


def test_a_setting_that_holds_itself_is_refused():
    endless = {}
    endless["a"] = endless["b"] = endless
    with pytest.raises(UserError, match="limit of 32 levels"):
        Settings(g_args=endless)


def test_large_numbers_that_mean_never_or_all_are_taken(tmp_path):
    succeed("train", *flags(tmp_path, kimg=1e99, checkpoint_minutes=1e99, snap=2**63, cmax=2**63), "--dry-run")
    assert "Wrote 2 images" in succeed("generate", f"--network={MODEL}", "--seeds=0,1", f"--batch={HUGE}", "--outdir=.")


def test_the_command_draws_the_widest_range_a_picture_at_a_time(monkeypatch, tmp_path):
    def three_and_stop(items, count):
        yield from itertools.islice(items, 3)
        raise KeyboardInterrupt

    monkeypatch.setattr(importlib.import_module("stylegan_cli.generate"), "progress_bar", three_and_stop)
    fail("generate", f"--network={MODEL}", f"--seeds={ALL_SEEDS}", "--outdir=.")
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"seed000{seed}.png" for seed in range(3)]


def test_endless_seeds_and_frames_stream(G):
    expected = np.array(list(stylegan.generate(G, range(5), batch=2)))
    assert np.array_equal(list(itertools.islice(stylegan.generate(G, itertools.count(), batch=2), 4)), expected[:4])
    first = next(stylegan.interpolate(G, [0, 1], w_frames=HUGE))
    np.testing.assert_allclose(first, expected[0], atol=1)


def test_the_library_refuses_what_it_would_have_to_hold(G, monkeypatch):
    monkeypatch.setattr(_limits, "LISTED", 1000)
    picture = np.zeros((256, 256, 3), np.uint8)
    for call in (
        lambda: stylegan.map_seeds(G, itertools.count()),
        lambda: stylegan.interpolate(G, range(2**32)),
        lambda: next(stylegan.time_lapse([MODEL], range(2**32))),
        lambda: stylegan.mix_styles(G, range(2**32), [0]),
        lambda: stylegan.tile(itertools.repeat(picture)),
        lambda: stylegan.tile([picture], columns=HUGE),
        lambda: stylegan.project(G, picture[:8, :8], Schedule(num_steps=HUGE)),
    ):
        with pytest.raises(UserError, match="limit of"):
            call()


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_a_refused_allocation_ends_in_a_message(allocate, monkeypatch):
    monkeypatch.setattr(stylegan, "load", lambda *_: allocate(2**56))
    assert "Error: Out of memory. " in fail("generate", f"--network={MODEL}", "--seeds=0", "--outdir=out")


def test_the_manual_gives_the_nesting_of_files():
    assert f"TOML file | {MAX_NESTING} levels" in MANUAL
