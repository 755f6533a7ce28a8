"""Training must bring the generated images close to the real ones, which no comparison with stored values shows."""

import numpy as np
import pytest
import torch

import stylegan

pytestmark = pytest.mark.long

RED, BLUE = [200, 40, 40], [40, 40, 200]


@pytest.mark.parametrize(
    "family",
    [{"cfg": "auto", "pl_weight": 0}, pytest.param({"cfg": "stylegan3-t", "g_layers": 3}, marks=pytest.mark.slow)],
    ids=str,
)
def test_each_class_learns_its_own_wide_image(family, tmp_path):
    """Class 0 is red above blue, and class 1 is blue left of red."""
    images = np.full((2, 8, 12, 3), BLUE, np.uint8)
    images[0, :4], images[1, :, 6:] = RED, RED
    sizes = {"resolution": "12x8", "cbase": 256, "cmax": 16, "z_dim": 8, "w_dim": 8, "batch": 8, "grid": 2}
    rates = {"glr": 0.01, "dlr": 0.01, "gamma": 0.1, "aug": "noaug", "style_mixing_prob": 0, "mbstd_group": 1}
    run = stylegan.train(
        (images, torch.arange(2)),
        cond=True,
        kimg=2,
        metrics=[],
        device="cpu",
        outdir=tmp_path,
        **sizes | rates | family,
    )
    G = stylegan.load(run)
    drawn = np.array([list(stylegan.generate(G, range(8), class_idx=index)) for index in range(2)], float)
    errors = np.abs(drawn - images[:, None]).mean((2, 3, 4))
    assert errors.max() < 25  # Any image that ignores the class is 27 from the right one, on average.
