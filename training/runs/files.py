"""Keeping a run's folder consistent: it has one writer, and its records have no repeats after a restart."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dnnlib.errors import UserError
from dnnlib.files import atomic_write, discard, locked, remove_leftovers
from stylegan.runs import Run, read_records

_LINGER_SEC = 6  # The loader processes of a killed run hold its lock until they notice, which takes up to five.


@contextlib.contextmanager
def sole_writer(run_dir: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(Run(run_dir).lock_file, _LINGER_SEC))
        except TimeoutError:
            raise UserError(f"Another process is training in {run_dir}. Stop it first, or start a new run.") from None
        remove_leftovers(run_dir)
        yield


def lengths(run_dir: Path) -> dict[str, int]:
    """The lengths of the files that a run appends to, by name."""
    run = Run(run_dir)
    return {
        path.name: path.stat().st_size for path in (run.log_file, run.stats_file, *run.board_files()) if path.exists()
    }


def rewind(run_dir: Path, earlier: Mapping[str, int], kimg: float) -> None:
    """Remove the ticks and scores after the checkpoint at `kimg`, when the files had the lengths `earlier`.

    The log keeps its other lines, which may say what went wrong. Scores that were added after training stay too.
    """
    run = Run(run_dir)
    for path in run.score_files():
        records = read_records(path)
        if (standing := [record for record in records if record.get("kimg", 0) <= kimg]) != records:
            write_text(path, "".join(json.dumps(record) + "\n" for record in standing))
    for name, length in lengths(run_dir).items():
        path, kept = run.path / name, earlier.get(name, 0)
        if length <= kept:
            continue
        if path == run.log_file:
            text = path.read_bytes()
            with path.open("r+b") as file:  # In place, as it is open for appending.
                file.seek(kept)
                file.write(re.sub(rb'(?m)^(tick \d|{"results").*\n?', b"", text[kept:]))
                file.truncate()
        elif kept:
            os.truncate(path, kept)
        else:
            discard(path)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path, durable=True) as file:
        file.write(text.encode(errors="backslashreplace"))
