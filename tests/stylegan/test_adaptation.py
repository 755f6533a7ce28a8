import copy

import pytest
import torch
import torch.nn.functional as F
from conformance import error, snapshot
from generators import generator

from stylegan import adaptation
from stylegan.adaptation import imitation
from stylegan.networks.arguments import arguments_of
from training.runs.transfer import learning_parameters

Z = torch.randn(8, 512, generator=torch.Generator().manual_seed(1))


def adapted(source, **changes):
    target = type(source)(**arguments_of(source) | changes).requires_grad_(False).eval()
    adaptation.adapt(source, target)
    return target


def draw(G, label=0):
    c = F.one_hot(torch.full((len(Z),), label), max(G.c_dim, 1))
    return G(Z[:, : G.z_dim], c, noise_mode="const")


def judge(D, images, label=0):
    return D(images, F.one_hot(torch.full((len(images),), label), max(D.c_dim, 1)))


def luma(images):
    return (images * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)


@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_rgb"])
def test_rgb_becomes_grey_or_opaque_and_back(name):
    G = generator(name)
    grey, opaque = adapted(G, img_channels=1), adapted(G, img_channels=4)
    assert error(draw(grey), luma(draw(G))) < 1e-5
    assert error(draw(opaque), F.pad(draw(G), (0, 0, 0, 0, 0, 1), value=1)) < 1e-5
    assert error(draw(adapted(grey, img_channels=3)), draw(grey).expand(-1, 3, -1, -1)) < 1e-5
    assert error(draw(adapted(opaque, img_channels=3)), draw(G)) < 1e-5


def test_the_discriminator_judges_converted_pictures_as_before():
    D, images = snapshot("sg2_rgb")["D"], torch.randn(4, 4, 32, 32)
    grey, with_opacity = adapted(D, img_channels=1), adapted(D, img_channels=4)
    assert error(judge(grey, images[:, :1]), judge(D, images[:, :1].expand(-1, 3, -1, -1))) < 1e-4
    assert error(judge(with_opacity, images), judge(D, images[:, :3])) < 1e-4
    with_opacity.b32.fromrgb.weight.normal_()
    images[:, 3] = 1
    assert error(judge(adapted(with_opacity, img_channels=3), images[:, :3]), judge(with_opacity, images)) < 1e-4


@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_rgb"])
def test_first_classes_change_nothing_and_can_be_taken_away_again(name):
    contents, images = snapshot(name), torch.randn(4, 3, 32, 32)
    G, D = (adapted(contents[key], c_dim=3) for key in ("G_ema", "D"))
    for label in range(3):
        assert error(draw(G, label), draw(contents["G_ema"])) < 1e-4
        assert error(judge(D, images, label), judge(contents["D"], images)) < 1e-3


def test_without_its_classes_a_network_takes_their_average():
    contents, images = snapshot("sg2ada_cond_orig"), torch.randn(4, 3, 32, 32)
    average = sum(judge(contents["D"], images, label) for label in range(5)) / 5
    assert error(judge(adapted(contents["D"], c_dim=0), images), average) < 1e-4
    single = adapted(contents["G_ema"], c_dim=1)
    assert error(draw(adapted(single, c_dim=0)), draw(contents["G_ema"], 0)) < 1e-4


def test_20_classes_become_34_by_number_or_by_name():
    contents, images = snapshot("sg2ada_cond_orig"), torch.randn(4, 3, 32, 32)
    G, D = (adapted(contents[key], c_dim=20) for key in ("G_ema", "D"))
    G.mapping.embed.weight.normal_()
    more, judging_more = adapted(G, c_dim=34), adapted(D, c_dim=34)
    for label in (0, 19, 33):
        assert error(draw(more, label), draw(G, label % 20)) < 1e-4
        assert error(judge(judging_more, images, label), judge(D, images, label % 20)) < 1e-4
    G.class_names, more.class_names = [f"c{n}" for n in range(20)], [f"c{n}" for n in reversed(range(34))]
    adaptation.adapt(G, more)
    assert error(draw(more, 33), draw(G, 0)) < 1e-4


def test_stylegan2_grows_without_changing_its_picture():
    from torch_utils.ops.upfirdn2d import upsample2d

    G = generator("sg2_rgb")
    grown = adapted(G, img_resolution=64)
    assert not imitation.is_needed(G, grown)
    assert error(draw(grown), upsample2d(draw(G), G.synthesis.b32.resample_filter)) < 1e-5
    assert {name.split(".")[1] for name in adaptation.compare(G, grown).new} == {"b64"}


@pytest.mark.parametrize(
    ("name", "side"), [("sg2_rgb", 16), ("sg2_gray_resnet", 64), ("sg3t_cond_gray", 16), ("sg3t_cond_gray", 64)]
)
@pytest.mark.slow
def test_imitation_carries_the_picture_to_another_resolution(name, side, monkeypatch):
    monkeypatch.setattr(imitation, "_STEPS", 60)
    G = generator(name)
    target, wanted = adapted(G, img_resolution=side), F.interpolate(draw(G), side, mode="bilinear", antialias=True)
    before, state, mapping = F.mse_loss(draw(target), wanted), torch.get_rng_state(), copy.deepcopy(target.mapping)
    assert imitation.is_needed(G, target)
    imitation.imitate(G, target)
    assert F.mse_loss(draw(target), wanted) < min(before, wanted.square().mean()) / 2
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(target.mapping.state_dict(), mapping.state_dict())


@pytest.mark.parametrize(
    ("name", "count", "frozen"),
    [("sg2_rgb", 2, ("synthesis.b4.", "synthesis.b8.conv0.")), ("sg3t_rgb", 1, ("synthesis.input.", "synthesis.L0_"))],
)
def test_freezing_counts_convolutions(name, count, frozen):
    G = snapshot(name)["G"]
    learning = set(learning_parameters(G, True, count))
    assert all((p in learning) != key.startswith(("mapping.", *frozen)) for key, p in G.named_parameters())
