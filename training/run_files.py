"""Keeping a run's directory whole: one writer, no repeats after a restart, and no harm from a full disk."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from dnnlib.errors import UserError
from dnnlib.files import atomic_write, remove_leftovers
from stylegan.formats.runs import STATS

LOG = "log.txt"

_GROWING = (STATS, "events.out.tfevents.*")
_LINGER_SEC = 6  # The loader processes of a killed run hold its lock until they notice, which takes up to five.


@contextlib.contextmanager
def sole_writer(run_dir: Path) -> Iterator[None]:
    lock = filelock.FileLock(run_dir / ".lock")
    try:
        lock.acquire(timeout=_LINGER_SEC)
    except filelock.Timeout:
        raise UserError(f"Another process is training in {run_dir}. Stop it first, or start a new run.") from None
    try:
        remove_leftovers(run_dir)
        yield
    finally:
        lock.release()


def read_records(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a .jsonl file, if there is one."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return records


def lengths(run_dir: Path) -> dict[str, int]:
    """Of the files that only grow."""
    return {path.name: path.stat().st_size for pattern in (LOG, *_GROWING) for path in run_dir.glob(pattern)}


def rewind(run_dir: Path, earlier: Mapping[str, int], kimg: float) -> None:
    """Forget the ticks since `lengths` gave `earlier`, at `kimg`.

    The log keeps its other lines, which may say what went wrong. Scores that `calc_metrics.py` added have no kimg.
    """
    for path in run_dir.glob("metric-*.jsonl"):
        records = read_records(path)
        if (standing := [record for record in records if record.get("kimg", 0) <= kimg]) != records:
            write_text(path, "".join(json.dumps(record) + "\n" for record in standing))
    for name, length in lengths(run_dir).items():
        path, kept = run_dir / name, earlier.get(name, 0)
        if length <= kept:
            continue
        if name == LOG:
            text = path.read_bytes()
            with path.open("r+b") as file:  # In place, as it is open for appending.
                file.seek(kept)
                file.write(re.sub(rb'(?m)^(tick \d|{"results").*\n?', b"", text[kept:]))
                file.truncate()
        elif kept:
            os.truncate(path, kept)
        else:
            path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path, durable=True) as file:
        file.write(text.encode(errors="backslashreplace"))
