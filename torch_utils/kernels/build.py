"""Compiles C++ sources into a cached shared library with ninja."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dnnlib.errors import UserError
from dnnlib.files import make_cache_dir_path
from torch_utils import custom_ops

_FLAGS = ("-std=c++17", "-O3", "-fPIC", "-pthread", "-ffp-contract=fast", "-fno-trapping-math")
_INSTALL = (
    "Install g++ or clang++ (Debian, Ubuntu: apt install g++; macOS: xcode-select --install), or name one in CXX."
)


class BuildError(UserError):
    """The native kernels cannot be had on this machine."""


def build_library(folder: Path, defines: Sequence[str]) -> Path:
    """The library made of the `.cpp` files in `folder`, built unless the cache has it.

    Every build has a folder of its own and ends with a rename, so there is no lock to wait for or leave behind.
    """
    this_cpu = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    command = [*_find_compiler(), *_FLAGS, this_cpu, *defines, *shlex.split(os.environ.get("CXXFLAGS", ""))]
    sources = sorted([*folder.glob("*.cpp"), *folder.glob("*.h")])
    # The predefined macros give the compiler's version and the CPU features that it will use.
    macros = sorted(_run([*command, "-dM", "-E", "-x", "c++", os.devnull]).splitlines())
    key = hashlib.sha256(repr([command, macros, [path.read_bytes() for path in sources]]).encode()).hexdigest()
    cache = Path(make_cache_dir_path("kernels"))
    library = cache / f"{folder.name}-{key[:20]}.so"
    if library.exists():
        return library

    if custom_ops.verbosity != "none":
        print("Building the CPU kernels (once, a few seconds)...", file=sys.stderr, flush=True)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix="build-") as scratch:
            for source in sources:  # Copies have plain names, which need no escaping in a ninja file.
                shutil.copyfile(source, Path(scratch, source.name))
            units = [source.stem for source in sources if source.suffix == ".cpp"]
            Path(scratch, "build.ninja").write_text(_ninja_file(command, units), encoding="utf-8")
            log = _run([_find_ninja(), "-v", "-C", scratch])
            Path(scratch, "library.so").replace(library)
    except OSError as error:
        raise BuildError(
            f"Cannot write the CPU kernels to {cache}: {error.strerror}. Set DNNLIB_CACHE_DIR to a writable folder."
        ) from error
    if custom_ops.verbosity == "full":
        print(log, file=sys.stderr)
    return library


def _find_compiler() -> list[str]:
    if chosen := os.environ.get("CXX"):
        return shlex.split(chosen)
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise BuildError(f"Cannot build the CPU kernels: no C++ compiler was found. {_INSTALL}")


def _find_ninja() -> str:
    import ninja  # Its folder is not on PATH when a virtual environment is used without being activated.

    return shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"


def _ninja_file(command: Sequence[str], units: Sequence[str]) -> str:
    compiler = shlex.join(command).replace("$", "$$")
    return "\n".join(
        [
            f"rule compile\n  command = {compiler} -c $in -o $out",
            f"rule link\n  command = {compiler} -shared $in -o $out",
            *(f"build {unit}.o: compile {unit}.cpp" for unit in units),
            f"build library.so: link {' '.join(f'{unit}.o' for unit in units)}\n",
        ]
    )


def _run(command: Sequence[str]) -> str:
    try:
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"Cannot build the CPU kernels: {command[0]}: {error.strerror}. {_INSTALL}") from error
    if result.returncode:
        raise BuildError(f"Cannot build the CPU kernels: {command[0]} failed.\n{result.stdout[-2000:]}\n{_INSTALL}")
    return result.stdout
