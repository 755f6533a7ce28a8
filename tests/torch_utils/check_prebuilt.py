"""Checks an installed platform wheel: its kernels must be prebuilt, and compute what the portable operators do.

cibuildwheel runs this on every platform, so it needs nothing but the package.
"""

import os

import torch

from stylegan.networks import stylegan2, stylegan3
from torch_utils.kernels.cpu import compiler


def picture_and_gradient(G, z):
    with torch.no_grad():
        picture = G(z, None, noise_mode="const")
    gradients = torch.autograd.grad(
        G(z, None, noise_mode="const").square().sum(), [*G.synthesis.parameters()], materialize_grads=True
    )
    return picture, torch.cat([gradient.flatten() for gradient in gradients])


if __name__ == "__main__":
    os.environ["CXX"] = "no-compiler-may-be-needed"
    print(compiler.prebuilt_library("float").name)
    torch.manual_seed(0)
    radial = {"num_layers": 4, "conv_kernel": 1, "use_radial_filters": True, "channel_max": 128}
    for family, options in ((stylegan2, {}), (stylegan3, {"num_layers": 4}), (stylegan3, radial)):
        G, z = family.Generator(8, 0, 8, 16, 3, **{"channel_max": 64, **options}), torch.randn(2, 8)
        results = []
        for os.environ["STYLEGAN_KERNELS"] in ("native", "portable"):
            results.append(picture_and_gradient(G, z))
        errors = [
            (torch.dist(ours, expected) / expected.norm()).item() for ours, expected in zip(*results, strict=True)
        ]
        print(family.__name__, errors)
        assert errors[0] < 5e-5  # The conformance tests' limit for StyleGAN2's pictures.
        assert errors[1] < 5e-3  # Theirs for a gradient, which jumps where rounding carries a value across a kink.
