"""The CUDA toolkit's compiler, run by ninja."""

import os
import re
import shutil
from pathlib import Path

from torch_utils.kernels import build

_WHAT = "the CUDA kernels"
_REMEDY = "nvcc needs a host compiler and a card that it supports; `stylegan doctor` shows what was found."


class Nvcc:
    def __init__(self, path: str) -> None:
        release = re.search(r"release (\d+)\.(\d+)", build.run([path, "--version"], _WHAT, _REMEDY))
        self.path, self.version = path, (int(release[1]), int(release[2])) if release else (0, 0)

    def __str__(self) -> str:
        return f"nvcc {self.version[0]}.{self.version[1]}"

    def compile(self, source: str, capability: int) -> bytes:
        step = build.Step([self.path, "-std=c++17", "-cubin", f"-arch=sm_{capability}"], ["kernel.cu"], "kernel.cubin")
        return build.run_ninja({"kernel.cu": source.encode()}, [step], _WHAT, _REMEDY)


def find() -> Nvcc | None:
    """The one under `CUDA_HOME` or `CUDA_PATH`, on `PATH`, or in the toolkit's usual place."""
    homes = [str(Path(home, "bin")) for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    path = shutil.which("nvcc", path=os.pathsep.join([*homes, os.environ.get("PATH", ""), "/usr/local/cuda/bin"]))
    return Nvcc(path) if path else None
