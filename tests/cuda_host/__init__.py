"""Runs the CUDA kernels without a GPU, under all of the real launch code.

CPU tensors are sent to the CUDA backend. Only its two ends are replaced: the compiler by g++ with `shim.h`, and the
driver's library by `driver.cpp`.
"""

import ctypes
import functools
import os
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest

from torch_utils import kernels
from torch_utils.kernels import cache, cuda, registry
from torch_utils.kernels.cuda import driver, launcher, nvcc

FOLDER = Path(__file__).parent


def require(found, what):
    """Skip a test that lacks a tool, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("STYLEGAN_TEST_REQUIRE_CUDA_TOOLS") else pytest.skip)(f"needs {what}")
    return found


@functools.cache
def header(name):
    """A header of the CUDA toolkit, from pip's packages or an installed one."""
    roots = [*(Path(path, "nvidia") for path in sys.path), Path(sys.prefix, "cuda-tools/nvidia")]
    found = [path for root in roots for path in root.glob(f"*/include/{name}")]
    found += [*Path("/usr/local/cuda/include").glob(name), *Path(sys.prefix).glob(f"targets/*/include/{name}")]
    return require(found if sys.platform == "linux" else [], f"Linux and {name}")[0]


def gxx(*arguments, source=None):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++17", "-fPIC", "-pipe", *map(str, arguments), "-o", f"{folder}/out"]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return Path(folder, "out").read_bytes()


@functools.cache
def driver_path():
    sources = [(FOLDER / name).read_text() for name in ("driver.cpp", "traffic.h")]
    command = ["-shared", "-O1", f"-I{header('cuda.h').parent}", FOLDER / "driver.cpp", "-ldl"]
    return str(cache.fetch("host-driver", [sources, command], ".so", lambda: gxx(*command)))


class HostCompiler:
    def __init__(self, *flags, edit=None):
        self.flags, self.edit, self.shim = flags, edit or {}, (FOLDER / "shim.h").read_text()

    def __str__(self):
        return f"g++ {self.flags} {self.edit} {zlib.crc32(self.shim.encode())}"

    def compile(self, source, capability):
        name = re.findall(r'#line 1 "(\w+)\.cu"', source)[0]
        for old, new in self.edit.items():
            source = source.replace(old, new)
        text = f"{self.shim}\n{source}\nEXPORT({name})\n"
        # Linked bare: the driver supplies the rest, and the usual libraries would double the time.
        library = gxx("-shared", "-nostdlib", *self.flags, "-x", "c++", "-", "-lgcc", source=text)
        return b"HOST" + len(library).to_bytes(4, sys.byteorder) + library


class Knobs:
    """The `long long` variables of driver.cpp and traffic.h, as attributes."""

    def __getattr__(self, name):
        return ctypes.c_longlong.in_dll(driver.library(), name).value

    def __setattr__(self, name, value):
        ctypes.c_longlong.in_dll(driver.library(), name).value = value


_states = {}


def emulate(monkeypatch, *flags, edit=None):
    """While `monkeypatch` lasts, operators on CPU tensors run CUDA kernels. `edit` replaces text in their source."""
    ctypes.CDLL(driver_path(), ctypes.RTLD_GLOBAL)
    compiler = HostCompiler(*flags, edit=edit)
    # Tests with one compiler share its kernels and their self-checks, as calls in a real process do.
    fresh = functools.cache(launcher._kernel.__wrapped__), {}
    functions, verdicts = fresh if edit else _states.setdefault(flags, fresh)
    monkeypatch.setattr(driver, "library_name", driver_path)
    monkeypatch.setattr(driver, "library", functools.cache(driver.library.__wrapped__))
    monkeypatch.setattr(driver, "_primary_context", functools.cache(driver._primary_context.__wrapped__))
    monkeypatch.setattr(launcher, "compiler", lambda: compiler)
    monkeypatch.setattr(launcher, "_kernel", functions)
    monkeypatch.setattr(kernels, "_verdicts", verdicts)
    monkeypatch.setattr(kernels, "_failures", {})
    monkeypatch.setitem(registry.BACKENDS, "cpu", cuda)
    monkeypatch.setattr(launcher, "current_stream", lambda index: 0)
    knobs = Knobs()
    knobs.reverse_order, knobs.first_block, knobs.last_block = 0, 0, -1
    return knobs


def find_nvcc():
    pip_installed = [*Path(sys.prefix).glob("cuda-tools/nvidia/*/bin/nvcc")]
    return require(nvcc.Nvcc(str(pip_installed[0])) if pip_installed else nvcc.find(), "nvcc")
