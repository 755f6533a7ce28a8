"""How the C++ sources are compiled, for this CPU or for a wheel. The wheel's build runs this file without PyTorch."""

import shlex
import sys
from pathlib import Path

SOURCES = Path(__file__).parent
PREBUILT = "prebuilt"
"""The folder beside the sources in which a platform wheel has its libraries."""

STORED_TYPES = ("float", "double", "BFloat16")
"""The C++ types of the tensors. There is a library for each."""

_OPTIMISATION = ("-O2", "-ftree-vectorize", "-ffp-contract=fast", "-fno-trapping-math")
_FLAGS = ("-std=c++17", *_OPTIMISATION, "-fno-strict-aliasing", "-Wno-psabi")
_AVX2 = ("-mavx2", "-mfma")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq")


def instruction_sets(target: str) -> dict[str, tuple[str, ...]]:
    """The builds that a wheel has for this target, such as `x86_64-linux-gnu`, and their flags.

    Their names are those of `torch.backends.cpu.get_cpu_capability`. `DEFAULT` runs on every CPU of its kind.
    """
    return {"AVX512": _AVX512, "AVX2": _AVX2, "DEFAULT": ()} if target.startswith("x86_64") else {"DEFAULT": ()}


def split_command(command: str) -> list[str]:
    """The words of `CXX` or `CXXFLAGS`. On Windows, a backslash belongs to a path and escapes nothing."""
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)


def for_this_cpu(target: str) -> str:
    return "-mcpu=native" if target.startswith(("arm64", "aarch64")) else "-march=native"


def compile_flags(target: str, version: str, stored: str) -> list[str]:
    """`target` and `version` are what the compiler prints for `-dumpmachine` and `--version`."""
    flags = [*_FLAGS, f"-DSTORED={stored}"]
    if "clang" not in version:
        # For some CPUs, GCC would unfuse the multiply-adds of a loop with a single sum. Such a loop ends some chunks
        # of work, so rounding would depend on the number of threads and on the batch.
        flags.append("--param=avoid-fma-max-bits=0")
    if not _is_windows(target):
        return [*flags, "-fPIC", "-fvisibility=hidden", "-pthread"]
    # On Windows, GCC puts vectors on a stack that it has not aligned for them. The assembler can make that harmless.
    return flags if "clang" in version else [*flags, "-Wa,-muse-unaligned-vector-move"]


def link_flags(target: str) -> list[str]:
    """Python would not find MinGW's runtime libraries, so they go inside."""
    return ["-shared", "-static"] if _is_windows(target) else ["-shared"]


def suffix(target: str) -> str:
    return ".dll" if _is_windows(target) else ".so"


def prebuilt_stem(instruction_set: str, stored: str) -> str:
    return f"kernels-{instruction_set}-{stored}".lower()


def _is_windows(target: str) -> bool:
    return "mingw" in target or "windows" in target
