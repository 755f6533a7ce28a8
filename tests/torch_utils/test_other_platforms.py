"""The kernels as a wheel gets them, for other compilers and platforms, against this machine's build.

On Debian: apt install clang g++-mingw-w64-x86-64-posix wine g++-aarch64-linux-gnu qemu-user
"""

import os
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT

from torch_utils.kernels.cpu import compiler, recipe

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="cross-compiles from Linux on x86-64"
    ),
]

MINGW, ARM = "x86_64-w64-mingw32-g++-posix", "aarch64-linux-gnu-g++"
PLATFORMS = {
    "clang": ("clang++", "AVX2", []),
    "linux-sse2": ("c++", "DEFAULT", []),
    "linux-avx512": ("c++", "AVX512", []),
    "windows": (MINGW, "AVX2", ["wine"]),
    "arm": (ARM, "DEFAULT", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
}


def results_of(library, cxx, emulator, folder):
    program, results = folder / "run_kernels.exe", folder / "results"
    flags = (
        "-std=c++17",
        "-DSTORED=float",
        "-pthread",
        "-Wno-psabi",
        f"-I{recipe.SOURCES}",
        *["-static"] * (cxx == MINGW),
    )
    subprocess.run([cxx, *flags, Path(__file__).with_name("run_kernels.cpp"), library, "-o", program], check=True)
    environment = os.environ | {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all"}
    subprocess.run([*emulator, program, results.name], cwd=folder, env=environment, check=True)
    rest, found = np.fromfile(results, np.float32), []
    while len(rest):
        found.append(rest[1 : 1 + int(rest[0])])
        rest = rest[1 + int(rest[0]) :]
    return found


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """From the library that the other tests compare with PyTorch."""
    return results_of(compiler.build_library("float"), "c++", [], tmp_path_factory.mktemp("native"))


@pytest.mark.parametrize(
    ("target", "oldest", "tag"),
    [
        ("arm64-apple-darwin23.5.0", "11", "macosx_11_0_arm64"),
        ("arm64-apple-darwin23.5.0", "14.5", "macosx_14_0_arm64"),
        ("x86_64-apple-darwin23.5.0", "10.15", "macosx_10_15_x86_64"),
    ],
)
def test_a_mac_wheel_gets_a_tag_that_pip_accepts(target, oldest, tag, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", oldest)
    assert runpy.run_path(str(ROOT / "hatch_build.py"))["platform_tag"](target) == tag


@pytest.mark.parametrize("name", PLATFORMS)
def test_results_are_those_of_this_machine(name, expected, tmp_path):
    cxx, instruction_set, emulator = PLATFORMS[name]
    if missing := [tool for tool in (cxx, *emulator[:1]) if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    library = runpy.run_path(str(ROOT / "hatch_build.py"))["build_kernels"]([cxx], tmp_path, instruction_set, "float")
    if instruction_set not in ("DEFAULT", torch.backends.cpu.get_cpu_capability().replace("AVX512", instruction_set)):
        pytest.skip(f"it compiles, but this CPU lacks {instruction_set}")
    assert len(expected) == 31
    for index, (got, wanted) in enumerate(zip(results_of(library, cxx, emulator, tmp_path), expected, strict=True)):
        assert np.abs(wanted).max() > 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max(), err_msg=f"result {index}")
