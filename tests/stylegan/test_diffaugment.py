import pytest
import torch
from conformance import error, table, tensors, under

from stylegan.augment import diffaugment as module
from stylegan.augment.diffaugment import cut_out, diffaugment, recolour, shift

SPEC, DATA = table("augment/diffaugment.json"), tensors("augment/diffaugment.safetensors")
STEPS = {
    "color": (recolour, "brightness", "saturation", "contrast"),
    "translation": (shift, "shift_row", "shift_col"),
    "cutout": (cut_out, "cut_row", "cut_col"),
}


@pytest.mark.parametrize("policy", [*STEPS, "color_translation_cutout"])
def test_given_draws_match_the_fork(policy):
    x, draws = DATA["x"], under(f"{policy}/", DATA)
    for function, *names in map(STEPS.get, policy.split("_")):
        x = function(x, *(draws[name] for name in names))
    assert error(x, draws["y"]) < 1e-5


@pytest.mark.parametrize("side", SPEC["integer_ranges_by_side"])
def test_draws_cover_their_ranges(side, monkeypatch):
    seen = {}
    for function, *names in STEPS.values():
        monkeypatch.setattr(
            module, function.__name__, lambda x, *draws, names=names: seen.update(zip(names, draws, strict=True)) or x
        )
    diffaugment(torch.zeros(()).expand(20_000, 3, int(side), int(side)), SPEC["default_policy"])
    ranges = SPEC["integer_ranges_by_side"][side]
    for name, draws in seen.items():
        expected = SPEC["uniform_ranges"].get(name) or ranges["shift_range" if "shift" in name else "cut_centre_range"]
        assert [draws.min().item(), draws.max().item()] == pytest.approx(expected, abs=0.01)
    assert len(seen) == 7


def test_second_derivatives_and_opacity():
    def augmented(x):
        torch.manual_seed(0)
        return diffaugment(x, SPEC["default_policy"]).square()

    x = torch.randn(2, 4, 6, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(augmented, x, fast_mode=True)
    assert torch.equal(diffaugment(x, "color")[:, 3], x[:, 3])
