"""Running tests and commands on the null GPU, which only a new process can have."""

import functools
import os
import subprocess
import sys

from cuda_host import require
from helpers import ROOT

from benchmarks import null_gpu
from benchmarks.null_gpu import build


def run(*arguments, card=null_gpu.Card(), **environment):  # noqa: B008
    """Python's exit status, and all that it prints."""
    require(build.headers(), build.NEEDS)
    variables = os.environ | card.environment() | {name: str(value) for name, value in environment.items()}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, ROOT / "tests", ROOT / "tests/training"]))
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=variables, stdout=-1, stderr=-2, text=True, timeout=900)
    return result.returncode, result.stdout


def succeed(*arguments, **options):
    status, output = run(*arguments, **options)
    assert status == 0, output
    assert "Null GPU:" not in output  # It announces faults so.
    return output


def on_null_gpu(**card):
    """Decorator: the test's body runs on such a card. Its arguments must be plain values."""

    def decorate(test):
        @functools.wraps(test)
        def in_new_process(**arguments):
            call = f"{test.__module__}.{test.__name__}.body(**{arguments!r})"
            succeed("-c", f"import {test.__module__}; {call}", card=null_gpu.Card(**card))

        in_new_process.body = test
        return in_new_process

    return decorate
