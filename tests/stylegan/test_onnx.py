import importlib.util

import numpy as np
import onnxruntime
import pytest
import torch
from conformance import snapshot
from helpers import ROOT, fail, model_file, succeed

import stylegan
from dnnlib.errors import UserError
from stylegan.formats import onnx_file
from stylegan.networks import stylegan2, stylegan3

pytestmark = pytest.mark.long

SIZES = {"img_resolution": 16, "channel_base": 512, "channel_max": 16, "mapping_kwargs": {"num_layers": 1}}
CONFIGURATIONS = {
    "stylegan2": lambda: stylegan2.Generator(8, 3, 8, img_channels=3, **SIZES),
    # An export takes seconds. This one network has both kernel sizes and both kinds of filter that -T and -R use.
    "stylegan3": lambda: stylegan3.Generator(8, 3, 8, img_channels=1, num_layers=3, use_radial_filters=True, **SIZES),
    "stylegan3-t": lambda: stylegan3.Generator(8, 0, 8, img_channels=3, num_layers=3, **SIZES),
    "stylegan3-r": lambda: stylegan3.Generator(
        8, 2, 8, img_channels=1, num_layers=3, conv_kernel=1, use_radial_filters=True, **SIZES
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "stylegan3")) for name in CONFIGURATIONS]
)
def test_onnx_runtime_draws_what_pytorch_does(tmp_path, name):
    G = CONFIGURATIONS[name]().requires_grad_(False)
    for key, tensor in G.state_dict().items():
        if key.endswith(("bias", "noise_strength", "w_avg")):
            tensor += torch.randn_like(tensor) / 4
    stylegan.export(tmp_path / "g.pkl", G)
    succeed("export", f"--network={tmp_path / 'g.pkl'}", f"--dest={tmp_path / 'g.onnx'}", "--trunc=0.6")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.onnx", "g.pkl"]
    assert str(ROOT).encode() not in (tmp_path / "g.onnx").read_bytes()

    session = onnxruntime.InferenceSession(tmp_path / "g.onnx")
    assert [given.name for given in session.get_inputs()] == ["z", "c"][: 1 + (G.c_dim > 0)]
    for batch in (1, 3):
        z, c = torch.randn(batch, 8), torch.eye(3, G.c_dim).roll(1, 1)[:batch]
        (image,) = session.run(["image"], {"z": z.numpy()} | ({"c": c.numpy()} if G.c_dim else {}))
        np.testing.assert_allclose(image, G(z, c, truncation_psi=0.6, noise_mode="const"), rtol=0, atol=1e-3)


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch):
    class Fickle(torch.nn.Module):
        z_dim, c_dim = 4, 0

        def forward(self, z, c, **options):
            return z + 0.002 * onnx_file.kernels.are_off()

    with pytest.raises(UserError, match=r"differs from PyTorch by 0\.002"):
        onnx_file.write_onnx(tmp_path / "g.onnx", Fickle())
    assert not any(tmp_path.iterdir())


def test_mistakes(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"Only \.onnx"):
        stylegan.export(tmp_path / "g.safetensors", snapshot("sg2_rgb")["G_ema"], truncation_psi=0.5)
    network = model_file(tmp_path, "sg2_rgb")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name.startswith("onnx") else True)
    assert "pip install onnx onnxruntime onnxscript" in fail(
        "export", f"--network={network}", f"--dest={tmp_path / 'g.onnx'}"
    )
