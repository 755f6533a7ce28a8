"""Short names for networks that NVIDIA published. The weights come under NVIDIA's licence, not ours."""

import os
from pathlib import Path

LICENCE_NOTE = (
    "NVIDIA's weights come under NVIDIA's own licence, not this project's. Read it before any commercial use."
)

_NGC = "https://api.ngc.nvidia.com/v2/models/nvidia/research/{0}/versions/1/files/{1}.pkl"
_ADA = "https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained"

_BOTH = "ffhq-1024x1024 ffhqu-1024x1024 ffhqu-256x256 metfaces-1024x1024 metfacesu-1024x1024 afhqv2-512x512"
_STYLEGAN2_ONLY = (
    "ffhq-512x512 ffhq-256x256 afhqcat-512x512 afhqdog-512x512 afhqwild-512x512 brecahad-512x512 cifar10-32x32 "
    "celebahq-256x256 lsundog-256x256"
)
_ON_NGC = [
    *(f"{family}-{name}" for family in ("stylegan3-t", "stylegan3-r", "stylegan2") for name in _BOTH.split()),
    *(f"stylegan2-{name}" for name in _STYLEGAN2_ONLY.split()),
]
_TRANSFER_SOURCES = {
    "ffhq256": "ffhq-res256-mirror-paper256-noaug",
    "ffhq512": "ffhq-res512-mirror-stylegan2-noaug",
    "ffhq1024": "ffhq-res1024-mirror-stylegan2-noaug",
    "celebahq256": "celebahq-res256-mirror-paper256-kimg100000-ada-target0.5",
    "lsundog256": "lsundog-res256-paper256-kimg100000-noaug",
}

PUBLISHED = {
    **{name: f"{_ADA}/transfer-learning-source-nets/{file}.pkl" for name, file in _TRANSFER_SOURCES.items()},
    **{
        name: f"{_ADA}/{name}.pkl"
        for name in ["ffhq", "metfaces", "afhqcat", "afhqdog", "afhqwild", "brecahad", "cifar10"]
    },
    **{name: _NGC.format(name.partition("-")[0], name) for name in _ON_NGC},
    "stylegan2-cat-config-f": "https://nvlabs-fi-cdn.nvidia.com/stylegan2/networks/stylegan2-cat-config-f.pkl",
}


def resolve(source: str | os.PathLike[str]) -> str:
    """Return the URL for a published name, unless a file has that name. Anything else is returned unchanged.

    Names that start with `stylegan` may end in `.pkl`, as their files do. A short name such as `ffhq.pkl` is more
    likely a missing local file, so it is not resolved.
    """
    source = os.fspath(source)
    name = source.removesuffix(".pkl") if source.startswith("stylegan") else source
    return PUBLISHED[name] if name in PUBLISHED and not Path(source).is_file() else source
