import pytest
import torch
from conformance import error, table, tensors

from stylegan.choices import PIPELINES
from training.augment import AugmentPipe

SPEC = table("augment/cases.json")
DATA = tensors("augment/ada.safetensors")


def pipe(name, p=1.0):
    result = AugmentPipe(**dict.fromkeys(PIPELINES[name], 1))
    result.p.fill_(p)
    return result


@pytest.mark.parametrize("case", SPEC["cases"], ids=lambda case: case["name"])
def test_fixed_draws_match_the_reference(case, kernel_path, monkeypatch):
    x, randn = DATA[f"{case['image']}.x"].clone().requires_grad_(), torch.randn
    noise = DATA[f"{case['image']}.noise"]
    monkeypatch.setattr(torch, "randn", lambda *size, **kw: noise if size == (x.shape,) else randn(*size, **kw))
    y = AugmentPipe(**case["args"])(x, debug_percentile=case["percentile"])
    assert error(y, DATA[f"{case['name']}/y"]) < 2e-4
    assert error(torch.autograd.grad(y, x, DATA[f"{case['image']}.dy"])[0], DATA[f"{case['name']}/grad.x"]) < 2e-4


def test_defaults_and_filters():
    default = AugmentPipe()
    assert {name: getattr(default, name) for name in SPEC["defaults"]} == SPEC["defaults"]
    assert default.p == 1
    assert error(default.Hz_geom, DATA["Hz_geom"]) < 1e-6
    assert error(default.Hz_fbank, DATA["Hz_fbank"]) < 1e-6


def test_strength_zero_changes_nothing():
    x = torch.randn(3, 3, 24, 40)
    torch.testing.assert_close(pipe("bgcfnc", p=0)(x), x, atol=1e-4, rtol=0)


# A flip that is drawn changes half of the images, and a quarter turn three in four.
@pytest.mark.parametrize(
    ("transform", "share"),
    [("xflip", 0.2), ("rotate90", 0.3), ("lumaflip", 0.2), ("imgfilter", 1 - 0.6**4)]
    + [(name, 0.4) for name in ("scale", "rotate", "aniso", "xfrac", "brightness", "contrast", "hue", "saturation")]
    + [("noise", 0.4), ("cutout", 0.4)],
)
def test_each_transform_hits_its_share_of_images(transform, share):
    augment = AugmentPipe(**{transform: 0.5})
    augment.p.fill_(0.8)
    side = 24 if transform == "imgfilter" else 12
    x = torch.randn(1, 3, side, side).expand(2000, -1, -1, -1)
    changed = (augment(x) - x).abs().amax((1, 2, 3)) > 1e-3
    assert changed.float().mean().item() == pytest.approx(share, abs=0.04)


def test_opacity_moves_with_the_picture_and_keeps_its_values():
    x = torch.randn(4, 4, 16, 16)

    def seeded(name, images):
        torch.manual_seed(1)
        return pipe(name)(images)

    both = seeded("bgc", x)
    torch.testing.assert_close(both[:, :3], seeded("bgc", x[:, :3]))
    torch.testing.assert_close(both[:, 3:], seeded("bg", x[:, 3:]))


def test_band_filter_says_how_large_images_must_be():
    with pytest.raises(ValueError, match="more than 21 pixels"):
        pipe("filter")(torch.zeros(1, 3, 16, 16))
