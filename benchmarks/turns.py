"""Runs this code and an older commit alternately, so that both meet the same conditions on the machine."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

ROOT = Path(__file__).parents[1]
RELEASED = "74b5eb9"

_PACKAGES = "configs", "dnnlib", "metrics", "stylegan", "torch_utils", "training"
_WARM_UP_TURNS = 2

Costs = list[dict[str, float]]
"""What a worker measured in each of its turns."""


def full_hash(commit: str) -> str | None:
    """`None` if this checkout has no such commit."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None


@contextlib.contextmanager
def checkout_of(commit: str) -> Iterator[Path]:
    """A temporary folder with the commit's packages."""
    if not (found := full_hash(commit)):
        raise click.ClickException(
            f"Git knows no commit {commit!r} in {ROOT}. A shallow clone needs `git fetch --unshallow`."
        )
    archive = subprocess.run(["git", "archive", found, *_PACKAGES], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise click.ClickException(f"Commit {commit} lacks some of the packages. Choose {RELEASED} or a later one.")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)


def take_turns(
    module: str, runs: list[tuple[Path, dict[str, Any]]], turns: int, environment: Mapping[str, str] = {}
) -> list[Costs]:
    """Starts a worker for each checkout and its settings, and lets one work at a time. `module` must call `serve`."""
    results: list[Costs] = [[] for _ in runs]
    with contextlib.ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        # A worker finds the packages in its working directory first, and the benchmarks here.
        pipes["env"] = {"STYLEGAN_KERNELS": "native", **os.environ, **environment, "PYTHONPATH": str(ROOT)}
        commands = [([sys.executable, "-m", module, json.dumps(given)], folder) for folder, given in runs]
        workers: list[Any] = [stack.enter_context(subprocess.Popen(c, cwd=folder, **pipes)) for c, folder in commands]
        for _ in range(_WARM_UP_TURNS + turns):
            for worker, costs in zip(workers, results, strict=True):
                print(file=worker.stdin, flush=True)
                if not (line := worker.stdout.readline()):
                    raise click.ClickException(f"{module} failed with the settings {worker.args[-1]}.")
                costs.append(json.loads(line))
    return [costs[_WARM_UP_TURNS:] for costs in results]


def serve(costs: Callable[..., Iterator[dict[str, float]]]) -> None:
    """The worker's side: for each line that it reads, it takes one turn and prints what that cost."""
    for _, measured in zip(sys.stdin, costs(**json.loads(sys.argv[1])), strict=False):
        print(json.dumps(measured), flush=True)
