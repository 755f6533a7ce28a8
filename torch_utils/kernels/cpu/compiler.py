"""Builds the C++ sources in this folder into a shared library for this CPU."""

import os
import platform
import shlex
import shutil
import sys
from pathlib import Path

from torch_utils.kernels import build, cache
from torch_utils.kernels.errors import BuildError

_FLAGS = (
    "-std=c++17",
    "-O3",
    "-fPIC",
    "-fvisibility=hidden",
    "-pthread",
    "-ffp-contract=fast",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
)
_WHAT = "the CPU kernels"
_REMEDY = "Install g++ or clang++ (Debian, Ubuntu: apt install g++; macOS: xcode-select --install), or name one in CXX."


def find() -> list[str]:
    """The command that starts the C++ compiler."""
    if sys.platform == "win32":  # MSVC has no vector extensions, and MinGW misaligns AVX values on the stack.
        raise BuildError(f"Cannot build {_WHAT} on Windows. To have them, use WSL. CUDA kernels are not affected.")
    if chosen := os.environ.get("CXX"):
        return shlex.split(chosen)
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise BuildError(f"Cannot build {_WHAT}: no C++ compiler was found. {_REMEDY}")


def describe() -> str:
    return build.run([*find(), "--version"], _WHAT, _REMEDY).partition("\n")[0]


def build_library(stored: str) -> Path:
    """The kernels for the C type `stored`, built unless the cache has them."""
    this_cpu = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    command = [*find(), *_FLAGS, this_cpu, f"-DSTORED={stored}", *shlex.split(os.environ.get("CXXFLAGS", ""))]
    files = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".cpp", ".h"))
    sources = {path.name: path.read_bytes() for path in files}
    # The predefined macros give the compiler's version and the CPU features that it will use.
    macros = sorted(build.run([*command, "-dM", "-E", "-x", "c++", os.devnull], _WHAT, _REMEDY).splitlines())

    def compile_and_link() -> bytes:
        build.announce(_WHAT)
        units = [build.Step([*command, "-c"], [name], f"{name}.o") for name in sources if name.endswith(".cpp")]
        link = build.Step([*command, "-shared"], [unit.output for unit in units], "library.so")
        return build.run_ninja(sources, [*units, link], _WHAT, _REMEDY)

    return cache.fetch("cpu", [command, macros, sources], ".so", compile_and_link)
