"""Default batches, and how many images a device takes at once. `test_null_gpu.py` fits them to whole cards."""

import dataclasses
import types

import psutil
import pytest
import torch
from helpers import succeed
from runs import assert_same_state, flags, last_state, only_run

from stylegan.devices import is_out_of_memory
from training.config.derived import complete
from training.config.plan import plan_run
from training.config.presets import load_settings
from training.config.translation import options_for_shape
from training.hardware import _micro_batch


@pytest.mark.parametrize(
    ("given", "side", "batch"),
    [
        ({"cfg": "stylegan3-t"}, 1024, 32),
        ({"cfg": "stylegan3-r", "gpus": 2}, 64, 32),
        ({"cfg": "stylegan3-t", "gpus": 3}, 256, 36),
        ({"cfg": "stylegan3-t", "gpus": 16}, 256, 32),
        ({"cfg": "stylegan3-t", "batch_gpu": 12}, 256, 36),
        ({"cfg": "auto"}, 1024, 4),
        ({"cfg": "paper256"}, 256, 64),
    ],
)
def test_stylegan3_takes_the_papers_batch_and_the_older_presets_keep_theirs(given, side, batch):
    assert complete(load_settings(**given), side, on_cuda=True).batch == batch


def test_only_our_own_presets_allow_tf32():
    names = ("auto", "demo", "finetune", "low_shot", "paper256", "cifar", "stylegan2", "stylegan3-t", "stylegan3-r")
    assert [name for name in names if options_for_shape(32, cfg=name).allow_tf32] == ["demo", "finetune", "low_shot"]


@pytest.mark.parametrize(
    ("room", "expected", "trials"), [(1, 4, [4]), (21, 16, [4, 8, 16]), (99, 32, [4, 32]), (200, 16, [4, 32, 16])]
)
def test_trials_grow_as_far_as_the_smaller_ones_promise(room, expected, trials):
    tried = []

    def need(size):
        tried.append(size)
        return 2 + size + 999 * (room == 200 and size == 32)  # The last case has a surprise.

    assert _micro_batch.largest_that_fits([4, 8, 16, 32], room, need) == expected
    assert tried == trials


@pytest.mark.slow
def test_a_run_keeps_the_number_that_it_fitted_until_told_otherwise(tmp_path, monkeypatch):
    def train(name, available, *more):
        memory = types.SimpleNamespace(total=2**40, available=available)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        output = succeed("train", *flags(tmp_path / name, batch=16, mbstd_group=4, tick=0.016), "--continue", *more)
        return last_state(only_run(tmp_path / name))["ranks"][0]["micro_batch"], output

    monkeypatch.setattr(_micro_batch, "_ALWAYS_FITS", 0)
    assert train("roomy", 2**40, "--kimg=0.016")[0] == 16
    at_once, output = train("unbroken", 1, "--kimg=0.064")
    assert at_once == 4  # A whole group, although not even that seems to fit.
    assert "takes 4 of its 16 images at a time" in output
    train("resumed", 1, "--kimg=0.032")
    assert train("resumed", 2**40, "--kimg=0.064")[0] == 4
    assert_same_state(only_run(tmp_path / "resumed"), only_run(tmp_path / "unbroken"))
    assert train("resumed", 1, "--kimg=0.08", "--batch-gpu=8")[0] == 8
    assert train("resumed", 1, "--kimg=0.096")[0] == 8
    assert train("stated", 1, "--kimg=0.016", "--batch-gpu=16")[0] == 16


def test_a_workspace_that_cudnn_cannot_get_is_out_of_memory():
    assert is_out_of_memory(RuntimeError("FIND was unable to find an engine to execute this computation"))
    assert is_out_of_memory(torch.cuda.OutOfMemoryError())
    assert not is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM"))


def test_a_number_that_was_set_in_python_is_kept():
    settings = load_settings(cfg="cifar", data="demo", resolution=32, device="cpu")
    assert plan_run(settings, dry_run=True).fit_batch_gpu
    assert not plan_run(dataclasses.replace(settings, batch_gpu=2), dry_run=True).fit_batch_gpu
