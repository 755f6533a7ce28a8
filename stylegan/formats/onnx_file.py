"""A generator as an ONNX graph, which is checked against PyTorch before it gets its name."""

import contextlib
import copy
import inspect
import io
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dnnlib.errors import UserError
from dnnlib.extras import require
from dnnlib.files import staged
from stylegan._protocol import Generator
from torch_utils import kernels

TOLERANCE = 1e-3
"""The most that a value of a picture may differ from PyTorch's. A level of grey is 0.008."""

_OPSET = 18


class _Sampler(nn.Module):
    def __init__(self, G: Generator, truncation_psi: float) -> None:
        super().__init__()
        self.G, self.truncation_psi = copy.deepcopy(G).requires_grad_(False).float().cpu(), truncation_psi

    def forward(self, z: Tensor, c: Tensor | None = None) -> Tensor:
        return self.G(z, c, truncation_psi=self.truncation_psi, noise_mode="const", force_fp32=True)

    def inputs(self, count: int) -> dict[str, Tensor]:
        random = torch.Generator().manual_seed(count)
        z = torch.randn(count, self.G.z_dim, generator=random)
        if not self.G.c_dim:
            return {"z": z}
        return {"z": z, "c": torch.eye(self.G.c_dim)[torch.randint(self.G.c_dim, (count,), generator=random)]}


def write_onnx(path: str | os.PathLike[str], G: Generator, truncation_psi: float = 1) -> float:
    """From `z` [N, z_dim], and `c` [N, c_dim] if `G` has classes, to `image`: NCHW, nominally in [-1, 1].

    The noise is the constant one. Returns the largest difference from PyTorch, at batches of 1 and 3.
    """
    require("Exporting to ONNX", "onnx", "onnxruntime", "onnxscript")
    sampler = _Sampler(G, truncation_psi).eval()
    with staged(path) as partial:
        partial.touch()  # A place that cannot be written shows now, not after the wait.
        with kernels.portable(), _quiet():
            _export(sampler, partial)
        error = max(_difference(sampler, partial, count) for count in (1, 3))
        if not error <= TOLERANCE:
            raise UserError(
                f"Under ONNX Runtime the graph differs from PyTorch by {error:.2g}, which is more than {TOLERANCE:g}, "
                f"so {path} was not written. Update torch, onnxscript and onnxruntime, or export to .safetensors."
            )
    return error


def _export(sampler: _Sampler, path: Path) -> None:
    inputs = sampler.inputs(2)  # A size of 1 would be taken for a constant.
    options: dict[str, Any] = {"input_names": list(inputs), "output_names": ["image"], "opset_version": _OPSET}
    # Each release's default exporter is its sound one. This probe can go once 2.9 is the oldest release.
    if getattr(inspect.signature(torch.onnx.export).parameters.get("dynamo"), "default", False):
        batch = torch.export.Dim("batch")
        options |= {"dynamic_shapes": {name: {0: batch} for name in inputs}, "external_data": False, "verbose": False}
    else:
        options["dynamic_axes"] = {name: {0: "batch"} for name in (*inputs, "image")}
    torch.onnx.export(sampler, tuple(inputs.values()), os.fspath(path), **options)
    _drop_notes(path)


def _drop_notes(path: Path) -> None:
    """The exporter notes each node's stack trace, and with it the paths of the machine that made the file."""
    import onnx

    model = onnx.load_model_from_string(path.read_bytes())
    for node in model.graph.node:
        for field in {"metadata_props", "doc_string"} & set(node.DESCRIPTOR.fields_by_name):
            node.ClearField(field)
    path.write_bytes(model.SerializeToString())


def _difference(sampler: _Sampler, path: Path, count: int) -> float:
    import onnxruntime

    inputs = sampler.inputs(count)
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    expected = sampler(**inputs)
    if got.shape != expected.shape:
        return torch.inf
    return (torch.from_numpy(got) - expected).abs().nan_to_num(torch.inf).max().item()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters say much about their own insides. The comparison is what tells whether they succeeded."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        yield
