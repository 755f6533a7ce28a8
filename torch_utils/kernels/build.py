"""Runs compilers, through ninja."""

import functools
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dnnlib.notices import notify
from torch_utils import custom_ops
from torch_utils.kernels.errors import BuildError


class Step(NamedTuple):
    """`command`, followed by the inputs, `-o` and the output."""

    command: Sequence[str]
    inputs: Sequence[str]
    output: str


def run_ninja(sources: Mapping[str, bytes], steps: Sequence[Step], what: str, remedy: str) -> bytes:
    """The last step's output. Each build has a temporary folder of its own, so it can meet no other."""
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    script = "rule run\n  command = $tool $in -o $out\n" + "".join(
        f"build {step.output}: run {' '.join(step.inputs)}\n  tool = {quote(step.command).replace('$', '$$')}\n"
        for step in steps
    )
    try:
        with tempfile.TemporaryDirectory(prefix="stylegan-build-") as scratch:
            for name, text in {**sources, "build.ninja": script.encode()}.items():
                Path(scratch, name).write_bytes(text)
            log = run([_find_ninja(), "-v", "-C", scratch], what, remedy)
            result = Path(scratch, steps[-1].output).read_bytes()
    except OSError as error:
        raise BuildError(f"Cannot build {what}: {error}. Set TMPDIR to a writable folder with free space.") from error
    if custom_ops.verbosity == "full":
        print(log, file=sys.stderr)
    return result


def run(command: Sequence[str], what: str, remedy: str) -> str:
    """All that the command prints."""
    try:
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"Cannot build {what}: {command[0]}: {error.strerror}. {remedy}") from error
    if result.returncode:
        raise BuildError(f"Cannot build {what}: {command[0]} failed.\n{result.stdout[-2000:]}\n{remedy}")
    return result.stdout


@functools.cache
def announce(what: str) -> None:
    if custom_ops.verbosity != "none":
        notify(f"Building {what}; later runs will find them in the cache.")


def _find_ninja() -> str:
    import ninja  # Its folder is not on PATH when a virtual environment is used without being activated.

    return shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
