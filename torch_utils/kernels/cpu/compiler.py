"""Finds the CPU kernels in a platform wheel, or else builds the C++ sources in this folder for this CPU."""

import os
import shutil
from pathlib import Path

import torch

from torch_utils.kernels import build, cache
from torch_utils.kernels.cpu import recipe
from torch_utils.kernels.errors import BuildError

_WHAT = "the CPU kernels"
_REMEDY = (
    "Install g++ or clang++ (Debian, Ubuntu: apt install g++; macOS: xcode-select --install; Windows: MinGW-w64), "
    "or name one in CXX. A wheel that was built for this platform needs no compiler."
)


def find() -> list[str]:
    """The command that starts the C++ compiler. MSVC will not do, as it has no vector extensions."""
    if chosen := os.environ.get("CXX"):
        return recipe.split_command(chosen)
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise BuildError(f"Cannot build {_WHAT}: no C++ compiler was found. {_REMEDY}")


def describe() -> str:
    if library := prebuilt_library("float"):
        return f"not needed, as the kernels came prebuilt ({library.name})"
    return build.run([*find(), "--version"], _WHAT, _REMEDY).partition("\n")[0]


def prebuilt_library(stored: str) -> Path | None:
    """The wheel's best library for this CPU. `None` in a checkout and in the pure wheel."""
    for instruction_set in (torch.backends.cpu.get_cpu_capability(), "DEFAULT"):
        for path in (recipe.SOURCES / recipe.PREBUILT).glob(f"{recipe.prebuilt_stem(instruction_set, stored)}.*"):
            return path
    return None


def build_library(stored: str) -> Path:
    """The kernels for the C type `stored`, built unless the cache has them."""
    compiler = find()
    target, version = (build.run([*compiler, flag], _WHAT, _REMEDY).strip() for flag in ("-dumpmachine", "--version"))
    flags = [*recipe.compile_flags(target, version, stored), recipe.for_this_cpu(target)]
    command = [*compiler, *flags, *recipe.split_command(os.environ.get("CXXFLAGS", ""))]
    suffix = recipe.suffix(target)
    files = sorted(path for path in recipe.SOURCES.iterdir() if path.suffix in (".cpp", ".h"))
    sources = {path.name: path.read_bytes() for path in files}
    # The predefined macros give the compiler's version and the CPU features that it will use.
    macros = sorted(build.run([*command, "-dM", "-E", "-x", "c++", os.devnull], _WHAT, _REMEDY).splitlines())

    def compile_and_link() -> bytes:
        build.announce(_WHAT)
        units = [build.Step([*command, "-c"], [name], f"{name}.o") for name in sources if name.endswith(".cpp")]
        link = build.Step([*command, *recipe.link_flags(target)], [unit.output for unit in units], f"library{suffix}")
        return build.run_ninja(sources, [*units, link], _WHAT, _REMEDY)

    return cache.fetch("cpu", [command, macros, sources], suffix, compile_and_link)
