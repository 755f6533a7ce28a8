"""A static web page that runs a generator with ONNX Runtime Web."""

import copy
import html
import json
import shutil
import string
from pathlib import Path
from typing import Any

import torch

from dnnlib.download import local_path
from dnnlib.errors import UserError
from dnnlib.extras import require
from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan._shapes import image_shape
from stylegan.formats import onnx_file
from stylegan.tools._labels import class_names
from stylegan.tools.sampling import can_move

RUNTIME_VERSION = "1.31.1"
"""The release of the npm package `onnxruntime-web` that the page is tested with. The Makefile reads it here."""

_DEFAULT_RUNTIME = f"https://cdn.jsdelivr.net/npm/onnxruntime-web@{RUNTIME_VERSION}/dist/"
_RUNTIME_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")
_TEMPLATES = Path(__file__).with_name("web")

FILES = ("index.html", "mapping.onnx", "synthesis.onnx", *_RUNTIME_FILES)


def find_runtime(runtime: str | None) -> str | Path:
    """Return the URL from which the page loads ONNX Runtime Web, or the local folder to copy it from."""
    require("The web page, which --no-page leaves out,", "onnx", "onnxruntime", "onnxscript")
    if runtime is None:
        return _DEFAULT_RUNTIME
    if (given := local_path(runtime)) is None:
        return f"{runtime.rstrip('/')}/"
    for folder in (given, given / "dist", given / "onnxruntime-web/dist", given / "node_modules/onnxruntime-web/dist"):
        if all((folder / name).is_file() for name in _RUNTIME_FILES):
            return folder
    raise UserError(
        f"{runtime} does not hold ONNX Runtime Web. Run `npm install onnxruntime-web@{RUNTIME_VERSION}`, and give "
        "--web-runtime=node_modules."
    )


def write_page(folder: Path, G: Generator, title: str, truncation_psi: float, runtime: str | Path) -> None:
    """Write the page and its ONNX graphs. `runtime` is the result of `find_runtime`.

    The mapping and synthesis networks are separate graphs, so that the page can interpolate in W.
    """
    if can_move(G):  # Reset the stored input transform, which `stylegan.generate` ignores too.
        G = copy.deepcopy(G)
        G.synthesis.input.transform.copy_(torch.eye(3))
    onnx_file._write_mapping(folder / "mapping.onnx", G)
    onnx_file.write_onnx(folder / "synthesis.onnx", G, inputs="w,truncation")
    if isinstance(runtime, Path):
        for name in _RUNTIME_FILES:
            shutil.copyfile(runtime / name, folder / name)
    model = {
        "runtime": "./" if isinstance(runtime, Path) else runtime,
        "zDim": G.z_dim,
        "cDim": G.c_dim,
        **image_shape(G)._asdict(),
        "attributes": _controls(G),
        "valueRange": getattr(G, "value_range", None),
        "truncation": truncation_psi,
    }
    text = string.Template((_TEMPLATES / "index.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(title),
        # Escaped, so that no class name can close the script element.
        model=json.dumps(model, default=float).replace("<", r"\u003c"),
        script="\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("seeds.js", "page.js")),
    )
    (folder / "index.html").write_text(text, encoding="utf-8", errors="replace")


def _controls(G: Generator) -> list[dict[str, Any]]:
    """Describe the page's label controls as attributes, in the order in which they fill the label vector."""
    if not G.c_dim:
        return []
    if not (attributes := _attributes.vector_attributes(G)):
        return [{"name": "Class", "classes": class_names(G)}]
    if _attributes.is_raw(attributes):
        return [{"name": "Label", "vector": _attributes.example(attributes)}]
    return attributes
