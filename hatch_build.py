"""Compiles the CPU kernels into a wheel for this platform, so that its users need no compiler.

It runs only if asked: `HATCH_BUILD_HOOKS_ENABLE=1 python -m build --wheel`. `CXX` names the compiler.
"""

import os
import platform
import runpy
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


def platform_tag(target: str) -> str:
    """For the compiler's target. On Linux, auditwheel makes a manylinux tag of it."""
    if "apple" not in target:
        return sysconfig.get_platform().replace("-", "_").replace(".", "_")
    # A Mac's Python may be universal, unlike the kernels. They need the macOS that built them, unless told otherwise.
    major, minor, *_ = f"{os.environ.get('MACOSX_DEPLOYMENT_TARGET') or platform.mac_ver()[0]}.0".split(".")
    return f"macosx_{major}_{minor if major == '10' else 0}_{'x86_64' if target.startswith('x86_64') else 'arm64'}"


class PrebuiltKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # A checkout's sources may change, so it builds its own kernels.
            return
        compiler, folder = _recipe["split_command"](os.environ.get("CXX") or "c++"), Path(self._scratch.name)
        target = _ask(compiler, "-dumpmachine")
        sets = _recipe["instruction_sets"](target)
        kinds = [(instruction_set, stored) for instruction_set in sets for stored in _recipe["STORED_TYPES"]]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            for library in threads.map(lambda kind: build_kernels(compiler, folder, *kind), kinds):
                build_data["force_include"][str(library)] = f"{_PACKAGE}/{_recipe['PREBUILT']}/{library.name}"
        # The libraries use neither Python nor PyTorch, so one wheel serves every release of both.
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform_tag(target)}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
