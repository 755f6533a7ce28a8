"""The mathematics of the metrics, with no detector."""

import numpy as np
import pytest
import torch
from conformance import error, table, tensors
from generators import generator

from metrics import distances, equivariance
from metrics.metric_main import calc_metric
from metrics.metric_utils import FeatureStats
from metrics.path_length import slerp
from training.networks_stylegan3 import Generator


def moments(rows):
    stats = FeatureStats(capture_mean_cov=True)
    for part in rows.split(7):
        stats.append_torch(part)
    assert not stats.all_features
    return stats.get_mean_cov()


def test_distances_match_the_reference(monkeypatch):
    monkeypatch.setattr(distances, "_TILE", 50)
    spec, data = table("metrics/cases.json"), tensors("metrics/metrics.safetensors")
    for case in spec["features"]:
        real, generated = data[f"{case['name']}/real"], data[f"{case['name']}/gen"]
        limit = 1e-4 if case["name"] == "rank_deficient" else 1e-6
        assert distances.frechet_distance(moments(real), moments(generated)) == pytest.approx(case["fid"], rel=limit)
        if "kid" in case:
            assert distances.kernel_distance(real, generated) == pytest.approx(case["kid"], abs=2e-5)
        shares = distances.precision_and_recall(real.half(), generated.half())
        assert shares == pytest.approx((case["precision"], case["recall"]), abs=1e-7)
    for case in spec["inception_score"]:
        assert distances.inception_score(data[f"{case['name']}/probs"]) == pytest.approx(
            (case["mean"], case["std"]), abs=1e-5
        )


def test_motions_match_the_reference():
    data = tensors("metrics/metrics.safetensors")
    operators = {
        "integer_translation": lambda x, tx, ty: equivariance.translate(x, tx, ty, whole=True),
        "fractional_translation": lambda x, tx, ty: equivariance.translate(x, tx, ty),
        "fractional_rotation": equivariance.rotate,
        "pseudo_rotation": equivariance.blur_as_if_rotated,
    }
    for case in table("metrics/cases.json")["equivariance"]:
        moved, mask = operators[case["op"]](data["eq.x"], **case["args"])
        assert torch.equal(mask, data[f"{case['name']}/mask"].float()), case["name"]
        assert error(moved, data[f"{case['name']}/y"]) < 1e-5, case["name"]
    assert error(equivariance.band_limit(0.4, 4), data["eq.rotation_filter"]) < 1e-5
    assert error(equivariance.band_limit(-0.4, 1), data["eq.pseudo_rotation_filter"]) < 1e-5


def test_distances_that_are_known_exactly():
    assert distances.frechet_distance(
        (np.zeros(2), np.diag([1.0, 4])), (np.ones(2), np.diag([9.0, 0]))
    ) == pytest.approx(10)
    assert distances.inception_score(torch.eye(5).repeat(10, 1)) == pytest.approx((5, 0))
    line = torch.arange(10.0)[:, None]
    assert distances.precision_and_recall(line, line[:5] / 8) == (1, 0.1)
    halfway = slerp(torch.tensor([[2.0, 0]]), torch.tensor([[0, 5.0]]), torch.tensor([[1 / 3]]))
    torch.testing.assert_close(halfway, torch.tensor([[3**0.5 / 2, 0.5]]))


@pytest.mark.long
def test_only_stylegan3_r_follows_rotation_even_untrained():
    def scores(**kwargs):
        G = Generator(16, 0, 16, 64, 3, channel_max=12, **kwargs)
        names = "eqt50k_int", "eqt50k_frac", "eqr50k"
        return [calc_metric(name, G=G, num_samples=10, device="cpu").results[name] for name in names]

    t, r = scores(), scores(conv_kernel=1, use_radial_filters=True)
    assert min(*t[:2], *r[:2]) > 40
    assert r[2] > t[2] + 15
    with pytest.raises(ValueError, match="Only StyleGAN3"):
        calc_metric("eqr50k", G=generator("sg2_rgb"))
