"""Checks an installed platform wheel: its kernels must be prebuilt, and compute what the portable operators do.

cibuildwheel runs this on every platform, so it needs nothing but the package.
"""

import os
import subprocess
import sys

import torch

from stylegan.networks import stylegan2, stylegan3
from torch_utils.kernels.cpu import compiler, recipe


def picture_and_gradient(G, z):
    with torch.no_grad():
        picture = G(z, None, noise_mode="const")
    gradients = torch.autograd.grad(
        G(z, None, noise_mode="const").square().sum(), [*G.synthesis.parameters()], materialize_grads=True
    )
    return picture, torch.cat([gradient.flatten() for gradient in gradients])


def check_this_instruction_set():
    print(compiler.prebuilt_library("float").name)
    torch.manual_seed(0)
    radial = {"num_layers": 4, "conv_kernel": 1, "use_radial_filters": True, "channel_max": 128}
    for family, options in ((stylegan2, {}), (stylegan3, {"num_layers": 4}), (stylegan3, radial)):
        G, z = family.Generator(8, 0, 8, 16, 3, **{"channel_max": 64, **options}), torch.randn(2, 8)
        results = []
        for mode in ("native", "portable"):
            os.environ["STYLEGAN_KERNELS"] = mode
            results.append(picture_and_gradient(G, z))
        errors = [
            (torch.dist(ours, expected) / expected.norm()).item() for ours, expected in zip(*results, strict=True)
        ]
        print(family.__name__, errors)
        assert errors[0] < 5e-5  # The conformance tests' limit for StyleGAN2's images.
        assert errors[1] < 5e-3  # Theirs for a gradient, which jumps where rounding carries a value across a kink.

    # The other types have libraries of their own. With `native`, a failed self-check is an error.
    os.environ["STYLEGAN_KERNELS"] = "native"
    for dtype in (torch.float64, torch.bfloat16):
        assert G.to(dtype)(z.to(dtype), None).isfinite().all()


if __name__ == "__main__":
    if sys.argv[1:]:
        check_this_instruction_set()
    else:
        # PyTorch's variable makes it report a lesser CPU, and so selects each library that this CPU can run.
        x86, best = [*recipe.instruction_sets("x86_64")], torch.backends.cpu.get_cpu_capability()
        for name in x86[x86.index(best) :] if best in x86 else ["DEFAULT"]:
            environment = os.environ | {"ATEN_CPU_CAPABILITY": name.lower(), "CXX": "no-compiler-may-be-needed"}
            subprocess.run([sys.executable, __file__, name], env=environment, check=True)
