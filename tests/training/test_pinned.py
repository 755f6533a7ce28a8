"""Tiny seeded runs must keep giving the losses and weights in pinned.safetensors.

After a change that is meant to alter training, store new values: PYTHONPATH=tests python tests/training/test_pinned.py
"""

import tempfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import succeed
from runs import flags, last_state, only_run, statistics

PINNED = Path(__file__).with_name("pinned.safetensors")
# Between them, these use ADA, R1, path length, style mixing, the blur, DiffAugment and gradient accumulation.
FAMILIES = {
    "stylegan2": {"cfg": "auto"},
    "stylegan3-t": {"cfg": "stylegan3-t", "g_layers": 3, "batch_gpu": 2, "d_reg_interval": 0},
    "stylegan3-r": {"cfg": "stylegan3-r", "g_layers": 3, "blur_init_sigma": 1, "diffaugment": "color", "aug": "ada"},
}


def outcome(folder, family):
    succeed("train", *flags(folder, resolution=16, kimg=0.04, **FAMILIES[family]))
    ticks, state = statistics(only_run(folder)), last_state(only_run(folder))["trainer"]
    names = "Loss/G/loss", "Loss/D/loss", "Loss/D/reg", "Progress/augment"
    values = {"losses": torch.tensor([[tick[name]["mean"] for name in names] for tick in ticks])}
    for key in ("G", "D", "G_ema"):
        values[key] = torch.cat([tensor.flatten() for _, tensor in sorted(state[key].items())])
    return values


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seeded_run_gives_the_stored_losses_and_weights(family, tmp_path):
    """One step moves a weight by about 0.0025. The limits leave room for another CPU's rounding, and no more."""
    pinned, got = safetensors.torch.load_file(PINNED), outcome(tmp_path, family)
    torch.testing.assert_close(got.pop("losses"), pinned[f"{family}.losses"], atol=1e-5, rtol=1e-3)
    for key, weights in got.items():
        assert ((weights - pinned[f"{family}.{key}"]).abs() > 1e-4).float().mean() < 0.01, key


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        runs = {family: outcome(Path(folder, family), family) for family in FAMILIES}
    safetensors.torch.save_file({f"{name}.{key}": v for name in runs for key, v in runs[name].items()}, PINNED)
