"""Exports a generator to ONNX. The file is only kept if ONNX Runtime's outputs match PyTorch's."""

import contextlib
import copy
import inspect
import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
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
"""The largest difference from PyTorch that an output may have. One of the 256 grey levels is 0.008."""

_OPSET = 18


class _Graph(nn.Module):
    """A generator or its mapping network, as a function of the inputs in `names`."""

    def __init__(self, G: Generator, names: Sequence[str], output: str, truncation_psi: float = 1) -> None:
        super().__init__()
        self.G = copy.deepcopy(G).requires_grad_(False).float().cpu()
        self.names = [name for name in names if name != "c" or G.c_dim]
        self.output, self.truncation_psi = output, truncation_psi

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        options: dict[str, Any] = {"noise_mode": "const", "force_fp32": True}
        if self.output == "image" and not {"w", "truncation"} & inputs.keys():
            return self.G(inputs["z"], inputs.get("c"), truncation_psi=self.truncation_psi, **options)
        ws = inputs["w"] if "w" in inputs else self.G.mapping(inputs["z"], inputs.get("c"))
        if "truncation" in inputs or self.truncation_psi != 1:
            psi = inputs["truncation"][:, None, None] if "truncation" in inputs else self.truncation_psi
            ws = self.G.mapping.w_avg + psi * (ws - self.G.mapping.w_avg)
        return ws if self.output == "w" else self.G.synthesis(ws, **options)

    def examples(self, count: int) -> dict[str, Tensor]:
        G, random = self.G, torch.Generator().manual_seed(count)

        def latents() -> Tensor:
            return torch.randn(count, G.z_dim, generator=random)

        def labels() -> Tensor | None:
            return torch.eye(G.c_dim)[torch.randint(G.c_dim, (count,), generator=random)] if G.c_dim else None

        def styles() -> Tensor:
            """Give each layer a different w, so that a graph which confuses the layers fails the check."""
            return torch.stack([G.mapping(latents(), labels())[:, 0] for _ in range(G.num_ws)], dim=1)

        makers: dict[str, Any] = {"z": latents, "c": labels, "w": styles}
        makers["truncation"] = lambda: torch.rand(count, generator=random)
        return {name: makers[name]() for name in self.names}


class _Positional(nn.Module):
    """Takes the inputs by position, because PyTorch's two exporters treat a dictionary differently."""

    def __init__(self, graph: _Graph) -> None:
        super().__init__()
        self.part = graph  # The exporter reserves the attribute name `graph`.

    def forward(self, first: Tensor, second: Tensor | None = None, third: Tensor | None = None) -> Tensor:
        given = [tensor for tensor in (first, second, third) if tensor is not None]
        return self.part(dict(zip(self.part.names, given, strict=True)))


def write_onnx(
    path: str | os.PathLike[str], G: Generator, truncation_psi: float = 1, inputs: str | Sequence[str] = "z"
) -> float:
    """Export `G` with constant noise. The graph's output, `image`, is NCHW and nominally in [-1, 1].

    Args:
        path: The `.onnx` file to write.
        G: The generator.
        truncation_psi: A truncation to build into the graph.
        inputs: `"z"` gives the input `z` [N, z_dim], and `c` [N, c_dim] if `G` is conditional. `"w"` gives `w` [N,
            num_ws, w_dim] instead. Append `",truncation"` for an input `truncation` [N] in place of `truncation_psi`.

    Returns:
        The largest difference between ONNX Runtime and PyTorch, at batch sizes 1 and 3.
    """
    return _write(path, _Graph(G, _input_names(inputs, truncation_psi), "image", truncation_psi))


def _write_mapping(path: str | os.PathLike[str], G: Generator) -> float:
    """Export the mapping network, from `z` (and `c`) to an untruncated `w` [N, num_ws, w_dim]."""
    return _write(path, _Graph(G, ["z", "c"], "w"))


def _input_names(inputs: str | Sequence[str], truncation_psi: float) -> list[str]:
    asked = {name.strip().lower() for name in (inputs.split(",") if isinstance(inputs, str) else inputs)}
    if asked - {"truncation"} not in ({"z"}, {"z", "c"}, {"w"}):
        raise UserError(f"An ONNX graph cannot take {inputs!r}. Choose z, w, z,truncation or w,truncation.")
    if "truncation" in asked and truncation_psi != 1:
        raise UserError(f"Truncation cannot be both an input and built in as {truncation_psi:g}. Leave one out.")
    return (["w"] if "w" in asked else ["z", "c"]) + ["truncation"] * ("truncation" in asked)


def _write(path: str | os.PathLike[str], graph: _Graph) -> float:
    require("Exporting to ONNX", "onnx", "onnxruntime", "onnxscript")
    with staged(path) as partial:
        partial.touch()  # If the path cannot be written, fail before the slow export.
        with kernels.portable(), _quiet():
            _export(graph.eval(), partial)
        error = _difference(graph, partial)
        if not error <= TOLERANCE:
            raise UserError(
                f"Under ONNX Runtime the graph differs from PyTorch by {error:.2g}, which is more than {TOLERANCE:g}, "
                f"so {path} was not written. Update torch, onnxscript and onnxruntime, or export to .safetensors."
            )
    return error


def _export(graph: _Graph, path: Path) -> None:
    inputs = graph.examples(2)  # The exporter would treat a batch size of 1 as a constant.
    options: dict[str, Any] = {"input_names": list(inputs), "output_names": [graph.output], "opset_version": _OPSET}
    # Use the default exporter, which is the reliable one in each release. This probe can go once PyTorch 2.9 is
    # required.
    if getattr(inspect.signature(torch.onnx.export).parameters.get("dynamo"), "default", False):
        batch = torch.export.Dim("batch")
        options |= {"dynamic_shapes": tuple({0: batch} for _ in inputs), "external_data": False, "verbose": False}
    else:
        options["dynamic_axes"] = {name: {0: "batch"} for name in (*inputs, graph.output)}
    torch.onnx.export(_Positional(graph).eval(), tuple(inputs.values()), os.fspath(path), **options)
    _drop_metadata(path)


def _drop_metadata(path: Path) -> None:
    """Remove the stack trace that the exporter attaches to each node, which reveals local paths."""
    import onnx

    def clear(message: Any) -> None:
        for field, value in message.ListFields():
            if field.name in ("metadata_props", "doc_string"):
                message.ClearField(field.name)
            elif field.message_type:  # Functions and branches have nodes of their own.
                for part in [value] if hasattr(value, "ListFields") else value:
                    clear(part)

    clear(model := onnx.load_model_from_string(path.read_bytes()))
    path.write_bytes(model.SerializeToString())


def _difference(graph: _Graph, path: Path) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])

    def at_batch(count: int) -> float:
        inputs = graph.examples(count)
        (got,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        expected = graph(inputs)
        if got.shape != expected.shape:
            return torch.inf
        return (torch.from_numpy(got) - expected).abs().nan_to_num(torch.inf).max().item()

    return max(at_batch(1), at_batch(3))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters' internal warnings. The comparison with PyTorch shows whether they succeeded."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        yield
