import pytest
import torch
from generators import generator, generator_file
from helpers import fail, fine_tuned, succeed

import stylegan
from dnnlib.errors import UserError
from stylegan.networks import stylegan2
from stylegan.tools._blending import layer_resolutions


@pytest.fixture(params=["sg2_rgb", "sg3t_cond_gray"])
def pair(request):
    return (A := generator(request.param)), fine_tuned(A)


def test_by_weight(pair):
    A, B = pair
    before = {name: tensor.clone() for name, tensor in A.state_dict().items()}
    expected = {name: 0.75 * before[name] + 0.25 * tensor for name, tensor in B.state_dict().items()}
    torch.testing.assert_close(dict(stylegan.blend(A, B, share=0.25).state_dict()), expected)
    torch.testing.assert_close(stylegan.blend(A, B, share=1).state_dict(), B.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(dict(A.state_dict()), before, atol=0, rtol=0)


def test_by_resolution(pair):
    A, B = pair
    G, sides = stylegan.blend(A, B, from_resolution=16), layer_resolutions(A)
    assert list(sides.values()) == sorted(sides.values())
    assert set(sides.values()) == {2**power for power in range(2, A.img_resolution.bit_length())}
    for name, weight in G.named_parameters():
        part, layer, *_ = name.split(".")
        assert torch.equal(weight, (B if part == "synthesis" and sides[layer] >= 16 else A).get_parameter(name)), name


def test_stylegan3_keeps_the_magnitude_of_the_layer_before_the_seam():
    B = fine_tuned(A := generator("sg3t_rgb"))
    names = [name for name, side in layer_resolutions(A).items() if side >= 16]
    for name in names:
        getattr(B.synthesis, name).magnitude_ema.mul_(4)
    G = stylegan.blend(A, B, from_resolution=16)
    ratios = [getattr(G.synthesis, name).magnitude_ema / getattr(A.synthesis, name).magnitude_ema for name in names]
    assert ratios == [1] + [4] * (len(names) - 1)


def test_other_classes_blend_by_resolution_only_and_strangers_get_a_warning(capsys):
    A, B = (stylegan2.Generator(8, classes, 8, 16, 3, channel_max=16) for classes in (0, 3))
    with pytest.raises(UserError, match="Blend from a resolution on"):
        stylegan.blend(A, B)
    assert stylegan.blend(A, B, from_resolution=8).c_dim == 0
    assert "nothing in common" in "".join(capsys.readouterr())


def test_a_forks_further_parts_belong_to_no_resolution(pair):
    before = layer_resolutions(pair[0])
    pair[0].synthesis.extra = torch.nn.Identity()
    assert layer_resolutions(pair[0]) == before


def test_the_command(tmp_path):
    a, b, dest = generator_file(tmp_path, "sg2_rgb"), tmp_path / "b.safetensors", tmp_path / "new/blend.pkl"
    stylegan.export(b, B := fine_tuned(A := stylegan.load(a)))
    assert "nothing in common" not in succeed("blend", a, b, "--from=8", "--share=0.5", f"--dest={dest}")
    expected = stylegan.blend(A, B, from_resolution=8, share=0.5)
    torch.testing.assert_close(stylegan.load(dest).state_dict(), expected.state_dict())
    assert "Choose one of 4, 8, 16" in fail("blend", a, b, "--from=12", f"--dest={dest}")
    assert "would be overwritten" in fail("blend", a, b, f"--dest={a}")
    assert "different architectures" in fail("blend", a, generator_file(tmp_path, "sg3t_rgb"), f"--dest={dest}")
