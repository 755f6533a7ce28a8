"""Short names for networks that NVIDIA published. The weights come under NVIDIA's licence, not ours."""

import os
from pathlib import Path

_TRANSFER_SOURCES = "https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained/transfer-learning-source-nets"

PUBLISHED = {
    "ffhq256": f"{_TRANSFER_SOURCES}/ffhq-res256-mirror-paper256-noaug.pkl",
    "ffhq512": f"{_TRANSFER_SOURCES}/ffhq-res512-mirror-stylegan2-noaug.pkl",
    "ffhq1024": f"{_TRANSFER_SOURCES}/ffhq-res1024-mirror-stylegan2-noaug.pkl",
    "celebahq256": f"{_TRANSFER_SOURCES}/celebahq-res256-mirror-paper256-kimg100000-ada-target0.5.pkl",
    "lsundog256": f"{_TRANSFER_SOURCES}/lsundog-res256-paper256-kimg100000-noaug.pkl",
}


def resolve(source: str | os.PathLike[str]) -> str:
    """The URL for a published name, unless a file has that name. Anything else is returned as it is."""
    source = os.fspath(source)
    return PUBLISHED[source] if source in PUBLISHED and not Path(source).is_file() else source
