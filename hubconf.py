"""The entry point for `torch.hub.load(REPOSITORY, "generator", "hf://owner/name")`, which needs no installation."""

import os as _os
from typing import Any as _Any

dependencies = ["torch", "numpy", "scipy", "PIL", "safetensors", "filelock", "huggingface_hub", "requests", "tqdm"]


def generator(network: str | _os.PathLike[str], device: str = "cpu", **options: _Any) -> _Any:
    """A frozen StyleGAN2 or StyleGAN3 generator. `G(z)`, or `G(z, c)` with classes, gives NCHW images in [-1, 1].

    Args:
        network: A model file, a URL, a published name, `"hf://owner/name"`, a shared folder or a training run.
        device: `cpu`, `cuda`, `mps`, or `auto` for the fastest of those.
        options: The other keywords of `stylegan.load`.
    """
    import stylegan

    return stylegan.load(network, device, **options)
