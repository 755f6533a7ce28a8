"""Compiles the CPU kernels into a wheel for this platform, so that its users need no compiler.

It runs only if asked: `HATCH_BUILD_HOOKS_ENABLE=1 python -m build --wheel`. `CXX` names the compiler.
"""

import os
import runpy
import shlex
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PACKAGE = "torch_utils/kernels/cpu"
_recipe = runpy.run_path(str(Path(__file__).parent / _PACKAGE / "recipe.py"))


def build_kernels(compiler: list[str], folder: Path, instruction_set: str, stored: str) -> Path:
    """Compiles one library into the folder. The compiler may be one for another platform."""
    target, version = _ask(compiler, "-dumpmachine"), _ask(compiler, "--version")
    library = folder / (_recipe["prebuilt_stem"](instruction_set, stored) + _recipe["suffix"](target))
    flags = *_recipe["compile_flags"](target, version, stored), *_recipe["instruction_sets"](target)[instruction_set]
    sources = sorted(_recipe["SOURCES"].glob("*.cpp"))
    subprocess.run([*compiler, *flags, *_recipe["link_flags"](target), *sources, "-o", library], check=True)
    return library


def _ask(compiler: list[str], flag: str) -> str:
    return subprocess.check_output([*compiler, flag], text=True).strip()


def _platform_tag() -> str:
    """On Linux, auditwheel makes a manylinux tag of it. A Mac's Python may be universal, unlike the kernels."""
    if oldest := os.environ.get("MACOSX_DEPLOYMENT_TARGET"):
        return f"macosx_{oldest.replace('.', '_')}_{os.uname().machine}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


class PrebuiltKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # A checkout's sources may change, so it builds its own kernels.
            return
        compiler, folder = shlex.split(os.environ.get("CXX") or "c++"), Path(self._scratch.name)
        sets = _recipe["instruction_sets"](_ask(compiler, "-dumpmachine"))
        kinds = [(instruction_set, stored) for instruction_set in sets for stored in _recipe["STORED_TYPES"]]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            for library in threads.map(lambda kind: build_kernels(compiler, folder, *kind), kinds):
                build_data["force_include"][str(library)] = f"{_PACKAGE}/{_recipe['PREBUILT']}/{library.name}"
        # The libraries use neither Python nor PyTorch, so one wheel serves every release of both.
        build_data |= {"pure_python": False, "tag": f"py3-none-{_platform_tag()}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
