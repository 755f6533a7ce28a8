"""Describes a model file for `stylegan info`."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnnlib._shell import flag, quoted
from dnnlib.download import find_local
from dnnlib.notices import some_of
from stylegan import _attributes
from stylegan._shapes import image_size, size_text
from stylegan.formats import _resolver, safetensors_file
from stylegan.networks.arguments import is_standard, settings_of
from stylegan.runs import MODEL_SUFFIXES


def is_model(source: str) -> bool:
    """Whether `source` names a model rather than a dataset."""
    if _resolver.is_shared(source):
        return True
    if os.path.isdir(source):  # noqa: PTH112
        return False
    location = str(_resolver.named_path(source) or _resolver.resolve(source))
    if Path(location.partition("?")[0]).suffix.lower() in MODEL_SUFFIXES:
        return True
    if not (path := find_local(source)) or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(256)
        is_archive = zipfile.is_zipfile(file) and b"/data.pkl" in start
    return is_archive or start.startswith(b"\x80") or safetensors_file.is_safetensors(start)


def shape_of(network: Any) -> str:
    """Describe a network's image size, channels and labels, as in `256 px, RGB, no classes`."""
    kind = {1: "grey", 3: "RGB", 4: "RGBA"}.get(network.img_channels, f"{network.img_channels} channels")
    is_vector = _attributes.vector_attributes(network)
    labels = f"labels of {network.c_dim} numbers" if is_vector else f"{network.c_dim or 'no'} classes"
    return f"{size_text(image_size(network))}, {kind}, {labels}"


def describe(contents: Mapping[str, Any], source: str) -> dict[str, str]:
    """Return the rows of a table that describes the result of `read_snapshot`, with commands to use it."""
    G, D, rows = contents["G_ema"], contents["D"], {"Model": source}

    def size(network: Any) -> str:
        return f"{sum(parameter.numel() for parameter in network.parameters()) / 1e6:.2f} million parameters"

    if G is not None and is_standard(G):
        settings = settings_of(G)
        rows["Generator"] = f"{settings.pop('generator')}, {size(G)}"
        rows["Architecture"] = ", ".join(f"{name}={value}" for name, value in settings.items())
        rows["Pictures"] = shape_of(G)
    else:
        rows["Generator"] = "none" if G is None else f"the file's own {type(G).__name__}, {size(G)}"
    if names := getattr(G, "class_names", None):
        rows["Classes"] = some_of(names, 20)
    if attributes := _attributes.vector_attributes(G):
        rows["Labels"] = _attributes.describe(attributes, 20)
    if window := getattr(G, "value_range", None):
        rows["Values"] = "{:g} is black and {:g} is white".format(*window)
    rows["Discriminator"] = "none, so fine-tuning starts a fresh one" if D is None else size(D)
    if isinstance(data := contents["training_set_kwargs"], Mapping):
        rows["Trained on"] = f"{data.get('max_size', 'the')} images in {data.get('path')}"
    if G is not None:
        word = quoted(source)
        rows["To sample"] = f"stylegan generate --network={word} --seeds=0-15 --outdir=out"
        if G.c_dim:
            rows["To sample"] += f" {flag('class', _attributes.example(attributes) if attributes else '0')}"
        if is_standard(G):
            rows["To fine-tune"] = f"stylegan train --cfg=finetune --resume={word} --data=PHOTOS"
    return rows
