"""Where the detectors' weights come from, and the check that they are the published ones."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from dnnlib.download import open_url
from dnnlib.errors import InputError, first_line
from dnnlib.notices import notify_once
from stylegan.choices import detector_variable
from stylegan.formats import safetensors_file, torch_file


class Published(NamedTuple):
    location: str  # A URL, or a repository on Hugging Face.
    sha256: str  # Only a prefix, if the publisher gives no more.


PUBLISHED = {
    "inception": Published(
        "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth",
        "6726825d",
    ),
    "vgg16": Published("https://download.pytorch.org/models/vgg16-397923af.pth", "397923af"),
    "lpips": Published(
        "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/master/lpips/weights/v0.1/vgg.pth",
        "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
    ),
    "resnet18": Published("timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
    "dinov2": Published("facebook/dinov2-small", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"),
}

HUB_FILE = "model.safetensors"

# Given a commit, the hub's client uses its cache without asking the network, which would cost a time-out offline.
_COMMITS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}


class Unavailable(InputError):
    """A detector's weights cannot be downloaded or read. The message says how to supply them."""


class Weights(NamedTuple):
    path: Path
    identity: str  # Identifies the weights in metric records and in the cache of real images' statistics.


def location(name: str) -> str:
    return os.environ.get(detector_variable(name)) or PUBLISHED[name].location


def fetch(name: str) -> Weights:
    """Download or find a detector's weights, which are the published ones unless the user has named others."""
    published, source = PUBLISHED[name], location(name)
    try:
        path = _download(source)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except Exception as error:  # The Hub's client raises many kinds of errors, from two HTTP libraries.
        raise Unavailable(
            f"Cannot get the {name} detector from {source}: {first_line(error)[:200]}\n"
            f"Fetch {_address(published.location)} on another machine, and add --detector={name}=PATH."
        ) from error
    if digest.startswith(published.sha256):
        return Weights(path, f"{name} {digest[:8]}")
    if source == published.location:
        raise Unavailable(
            f"{path} is not the published {name} detector: its SHA-256 is {digest[:16]}, not {published.sha256[:16]}. "
            f"Delete it to download it again, or add --detector={name}=PATH."
        )
    notify_once(f"Warning: {source} is not the standard {name} detector. Its scores compare only with each other.")
    return Weights(path, f"{name} {digest[:8]} (not standard: {source})")


def _address(source: str) -> str:
    return source if "://" in source else f"the files of https://huggingface.co/{source}"


def _download(source: str) -> Path:
    if "://" in source:
        return Path(open_url(source, num_attempts=3, return_filename=True))
    if (path := Path(source).expanduser()).exists() or path.suffix in (".pt", ".pth", ".safetensors"):
        return path / HUB_FILE if path.is_dir() else path

    from huggingface_hub import hf_hub_download

    _, path = (Path(hf_hub_download(source, file, revision=_COMMITS.get(source))) for file in ("config.json", HUB_FILE))
    return path


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, or either format of `torch.save`. No code in the file is run."""
    data = path.read_bytes()
    if safetensors_file.is_safetensors(data):
        return safetensors.torch.load(data)
    tree, evaluate = torch_file.open_pickle(data, {})
    return dict(evaluate(tree))
