"""Builds the null GPU for the installed PyTorch."""

import hashlib
import importlib.metadata
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from dnnlib.files import make_cache_dir_path

FOLDER = Path(__file__).parent
NEEDS = "Linux, g++, a CUDA 13 build of PyTorch and the headers that `make test` installs"

_LEFT_TO_THE_REAL_LIBRARY = re.compile(r"GetError(Name|String)$|GetVersion$|^cudnnGet(Property|Cudart)|GetLastError$")
_MAKES_A_HANDLE = re.compile(r"(cublas|cudnn).*Create|ncclCommInitRank")
_LAUNCHES = re.compile(r"gemm|gemv|Gemm|LtMatmul$|cudnnConvolution|cudnnBatchNormalization|ncclAllReduce")


def headers() -> Path | None:
    """The folder of CUDA's headers, or `None` if the null GPU cannot be built here."""
    needed = " ".join(importlib.metadata.requires("torch") or ())
    found = [*Path(sys.prefix).glob("cuda-tools/nvidia/cu13/include/cuda_runtime_api.h")]
    return found[0].parent if found and sys.platform == "linux" and "cu13" in needed else None


def library() -> Path:
    """The path of our `libcuda.so.1`, built unless the cache has it."""
    sources = sorted(path for path in FOLDER.iterdir() if path.suffix in (".cpp", ".h"))
    texts = [path.read_text() for path in (*sources, Path(__file__))]
    key = hashlib.sha256(repr([texts, importlib.metadata.version("torch")]).encode()).hexdigest()[:16]
    path = Path(make_cache_dir_path("null-gpu", key, "libcuda.so.1"))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, "rest.cpp").write_text(_remaining_functions("\n".join(texts[:-1])))
            units = [source for source in sources if source.suffix == ".cpp"]
            command = ["g++", "-std=c++17", "-O1", "-fPIC", "-shared", "-Wl,-soname,libcuda.so.1", f"-I{headers()}"]
            subprocess.run([*command, *units, "rest.cpp", "-o", "built", "-ldl"], cwd=scratch, check=True)
            Path(scratch, "built").replace(path)
    return path


def _remaining_functions(written: str) -> str:
    """C++ that reports success for every call of PyTorch's to NVIDIA's libraries that `written` does not define."""
    pytorch = Path(str(importlib.metadata.distribution("torch").locate_file("torch/lib"))).glob("*.so")
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", *pytorch], text=True)
    wanted = set(re.findall(r" U ((?:__cuda|cuda|cublas|cudnn|nccl)\w+)", listing))
    lines = ['extern "C" {', "int null_gpu_library_launch();", "static long handles;"]
    for name in sorted(wanted - set(re.findall(r"\w+(?=[(),])", written))):
        if _MAKES_A_HANDLE.match(name):
            lines.append(f"int {name}(long* handle) {{ *handle = handles += 64; return 0; }}")
        elif not _LEFT_TO_THE_REAL_LIBRARY.search(name):
            lines.append(f"int {name}() {{ return {'null_gpu_library_launch()' if _LAUNCHES.search(name) else 0}; }}")
    return "\n".join([*lines, "}"])
