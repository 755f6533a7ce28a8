"""Runs compilers, through ninja. A signal that stops a build raises its usual exception, not `BuildError`."""

import contextlib
import functools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dnnlib._signals import TERMINATING, Terminated
from dnnlib.notices import notify
from torch_utils import custom_ops
from torch_utils.kernels.errors import BuildError

_STOPS = (signal.SIGINT, *TERMINATING)
_NINJA_WAS_STOPPED = "ninja: build stopped: interrupted by user"
_MOST_ATTEMPTS = 3

_running: set[subprocess.Popen[str]] = set()


class Step(NamedTuple):
    """`command`, followed by the inputs, `-o` and the output."""

    command: Sequence[str]
    inputs: Sequence[str]
    output: str


def run_ninja(sources: Mapping[str, bytes], steps: Sequence[Step], what: str, remedy: str) -> bytes:
    """The last step's output. Each build has a temporary folder of its own, so builds cannot collide."""
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    script = "rule run\n  command = $tool $in -o $out\n" + "".join(
        f"build {step.output}: run {' '.join(step.inputs)}\n  tool = {quote(step.command).replace('$', '$$')}\n"
        for step in steps
    )
    try:
        with tempfile.TemporaryDirectory(prefix="stylegan-build-", ignore_cleanup_errors=True) as scratch:
            for name, text in {**sources, "build.ninja": script.encode()}.items():
                Path(scratch, name).write_bytes(text)
            # The compilers' own temporary files go with the folder, however they end.
            log = run([_find_ninja(), "-v", "-C", scratch], what, remedy, TMPDIR=scratch)
            result = Path(scratch, steps[-1].output).read_bytes()
    except OSError as error:
        raise BuildError(f"Cannot build {what}: {error}. Set TMPDIR to a writable folder with free space.") from error
    if custom_ops.verbosity == "full":
        print(log, file=sys.stderr)
    return result


def run(command: Sequence[str], what: str, remedy: str, **variables: str) -> str:
    """All that the command prints. `variables` are added to its environment."""
    is_ignoring_a_stop = any(signal.getsignal(number) == signal.SIG_IGN for number in _STOPS)
    # Ninja obeys even a signal that this process ignores, such as SIGHUP under `nohup`. It is then started again.
    for _ in range(_MOST_ATTEMPTS if is_ignoring_a_stop else 1):
        try:
            with _signal_detector() as detector:
                status, output = _execute(command, os.environ | variables)
        except OSError as error:
            raise BuildError(f"Cannot build {what}: {command[0]}: {error.strerror}. {remedy}") from error
        if not status:
            return output
        if detector and (number := _stop_signal_in(detector.returncode)):
            raise _stopped_by(number)
        if _NINJA_WAS_STOPPED in output:  # Ninja exits as if for Ctrl-C, whichever signal it got.
            number = signal.SIGTERM if detector else signal.SIGINT
        elif not (number := _stop_signal_in(status)):
            raise BuildError(f"Cannot build {what}: {command[0]} failed.\n{output[-2000:]}\n{remedy}")
    raise _stopped_by(number)


def cancel() -> None:
    """Stop the commands that other threads are waiting for. Those threads raise `Terminated`."""
    for process in _running.copy():
        process.terminate()


def _execute(command: Sequence[str], environment: Mapping[str, str]) -> tuple[int, str]:
    """The exit status and the output."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True, errors="replace"
    ) as process:
        try:
            _running.add(process)
            output = process.communicate()[0]
        finally:
            _running.discard(process)
            process.terminate()  # It is still running only if this thread was interrupted. Ninja stops its compilers.
            process.wait()
    return process.returncode, output


@contextlib.contextmanager
def _signal_detector() -> Iterator[subprocess.Popen[bytes] | None]:
    """An idle process, whose exit status after the block names any signal that the whole process group was sent.

    There is no other way to know. Ninja reports all stops alike, a compiler may report one as its own error, and
    Python's handlers run in another thread, where they may only take note.
    """
    if sys.platform == "win32":
        yield None
        return
    process = subprocess.Popen("read line", shell=True, stdin=subprocess.PIPE)
    try:
        yield process
    finally:
        process.communicate(b"\n")


def _stop_signal_in(status: int) -> int:
    """The stop signal that this exit status reports, directly or as a shell does. 0 if it reports none."""
    return next((number for number in _STOPS if status in (-number, 128 + number)), 0)


def _stopped_by(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)


@functools.cache
def announce(what: str) -> None:
    if custom_ops.verbosity != "none":
        notify(f"Building {what}; later runs will find them in the cache.")


def _find_ninja() -> str:
    import ninja  # Its folder is not on PATH when a virtual environment is used without being activated.

    return shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
