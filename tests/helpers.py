"""Helpers that write small datasets, and run commands in tests."""

import contextlib
import copy
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import conformance
import numpy as np
import PIL.Image
import torch
from click.testing import CliRunner
from torch.utils._python_dispatch import TorchDispatchMode

from stylegan.data import DEMO
from stylegan.data.dataset import Dataset
from stylegan_cli.main import main
from training.config.translation import options_for_shape
from training.trainer import Trainer

ROOT = Path(__file__).parents[1]


def encode(pixels, kind="png", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)).save(buffer, kind, **options)
    return buffer.getvalue()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write_files(path, files):
    """Write `files` into a zip if `path` ends in `.zip`, and otherwise into a folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        for name, data in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def write_dataset(path, resolution=16, channels=3, images=8, classes=0):
    """Write a dataset in which every pixel of image i is i, except for a left column of 255."""
    files = {}
    for index in range(images):
        pixels = np.full((resolution, resolution, channels), index, np.uint8)
        pixels[:, 0] = 255
        files[f"00000/img{index:08d}.png"] = encode(pixels.squeeze())
    labels = [[name, index % classes] for index, name in enumerate(files)] if classes else None
    return write_files(path, files | {"dataset.json": json.dumps({"labels": labels})})


def invoke(*arguments):
    """Run `stylegan` in this process. A traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def fail(*arguments):
    result = invoke(*arguments)
    assert result.exit_code != 0, result.output
    return result.output


def python(*arguments, cwd=ROOT, **environment):
    """Run Python in a new process, and return all that it prints."""
    command, env = [sys.executable, *map(str, arguments)], os.environ | {k: str(v) for k, v in environment.items()}
    result = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def meta_trainer(preset, resolution, **flags):
    """Return a trainer on the meta device, where tensors have shapes but no data, and a batch for it."""
    options = options_for_shape(resolution, cfg=preset, **{"batch": 2} | flags)
    with torch.device("meta"):  # Otherwise the weights would first be initialised on the CPU.
        trainer = Trainer(options, Dataset("shapes", [1, 3, resolution, resolution]), torch.device("meta"))
        return trainer, (torch.empty(options.batch_size, 3, resolution, resolution), torch.empty(options.batch_size, 0))


def pixels_of(path):
    with PIL.Image.open(path) as image:
        return np.atleast_3d(np.asarray(image))


class Calls:
    """An object that is pickled as a call of `function` with `arguments`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def record_of(module, **changes):
    """Return an object that is pickled like `module`, with `changes` to fields such as `module_src`."""
    function, (record,) = module.__reduce_ex__(4)
    return Calls(function, record | changes)


@contextlib.contextmanager
def operators_run():
    """Yield a set that collects the names of the PyTorch operators that run inside the block."""
    names = set()

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.add(op.name())
            return op(*args, **kwargs or {})

    with Noting():
        yield names


def model_file(folder, name):
    """Copy one of the reference's small snapshots into `folder`, and return its path."""
    (path := folder / f"{name}.pkl").write_bytes(conformance.read(f"networks/{name}.pkl"))
    return path


def fine_tuned(G):
    """Return a copy of `G` whose weights have all changed a little."""
    twin, random = copy.deepcopy(G).requires_grad_(False), torch.Generator().manual_seed(0)
    for weight in twin.parameters():
        weight.mul_(1 + 0.3 * torch.randn(weight.shape, generator=random))
    return twin


def photographs(folder, count):
    """Write the demo's faces into `folder` as JPEGs of several sizes."""
    with zipfile.ZipFile(DEMO) as archive:
        names = [name for name in archive.namelist() if name.endswith(".png")][:count]
        faces = [PIL.Image.open(io.BytesIO(archive.read(name))).convert("RGB") for name in names]
    files = {f"{i}.jpg": encode(face.resize((64 + i % 5 * 9, 70)), "jpeg") for i, face in enumerate(faces)}
    return write_files(folder, files)
