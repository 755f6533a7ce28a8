"""Inputs, and the outputs that NVIDIA's code (the reference) computes from them.

`conformance.zip` holds numbers and settings only.
"""

import copy
import functools
import io
import json
import os
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

import legacy

ARCHIVE = Path(__file__).with_name("conformance.zip")


def read(name):
    """Return a file's bytes. Files that would make the archive too large are looked for under `STYLEGAN_TEST_DATA`."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        if f"conformance/{name}" in archive.namelist():
            return archive.read(f"conformance/{name}")
    if "STYLEGAN_TEST_DATA" not in os.environ:
        pytest.skip(f"STYLEGAN_TEST_DATA does not name the folder with conformance/{name}")
    return Path(os.environ["STYLEGAN_TEST_DATA"], "conformance", name).read_bytes()


def table(name):
    return json.loads(read(name))


@functools.cache
def tensors(name):
    return safetensors.torch.load(read(name))


def under(prefix, values):
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def snapshot(name):
    """Return a fresh copy of a snapshot, which a test may change. Copying is much quicker than loading it again."""
    return copy.deepcopy(_loaded(name))


@functools.cache
def _loaded(name):
    return legacy.load_network_pkl(io.BytesIO(read(f"networks/{name}.pkl")))


def error(got, expected):
    """Return the largest difference, relative to the largest expected value."""
    assert got.shape == expected.shape
    got, expected = got.detach().cpu().double(), expected.cpu().double()
    return ((got - expected).abs().max() / (expected.abs().max() or 1)).item()


def from_pixels(pixels, dtype=torch.float32):
    return pixels.to(dtype) / 127.5 - 1


SNAPSHOTS = table("networks/index.json")["snapshots"]
