"""Runs that are stopped and moved again and again end exactly as unbroken ones do."""

import json
import sys

import pytest
from helpers import ROOT, python, write_dataset
from runs import assert_same_state, flags, last_state, statistics


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks, so that 21 starts need only one import of PyTorch")
@pytest.mark.parametrize(("preset", "ranks"), [("stylegan2", 2), ("stylegan3-t", 1), ("stylegan3-r", 1)])
def test_twenty_stops(preset, ranks, tmp_path):
    depth = {} if preset == "stylegan2" else {"g_layers": 3, "blur_fade_kimg": 0.1, "blur_init_sigma": 1}
    config, _ = flags(tmp_path, cfg=preset, gpus=ranks, kimg=0.32, checkpoint_minutes=1e-9, snap=5, **depth)
    write_dataset(tmp_path / "photos", 24)
    output = python(ROOT / "tests/killer.py", tmp_path, config, OMP_NUM_THREADS=1)
    stops, in_mid_save = json.loads(output.splitlines()[-1])
    assert stops == [-9, -9, 143, 143] * 5
    assert in_mid_save > 0
    (whole,), (broken,) = (list(tmp_path.glob(f"{name}/[0-9]*")) for name in ("whole", "broken-*"))
    assert_same_state(broken, whole)
    assert last_state(broken)["trainer"]["augment_pipe"]["p"] > 0
    assert [tick["Progress/kimg"] for tick in statistics(broken)] == [
        tick["Progress/kimg"] for tick in statistics(whole)
    ]
