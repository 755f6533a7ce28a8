"""What a run shows and writes as it goes."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from dnnlib.errors import UserError
from dnnlib.files import append_line
from metrics.metric_main import report_metric
from stylegan.formats.runs import STATS, snapshots
from stylegan.formats.snapshot import write_snapshot
from stylegan.images import save_image
from training import checkpoint, curves, run_files
from training.board import Board
from training.forecast import introduce
from training.grids import SampleGrid
from training.ticks import status_line
from training.trainer import Trainer

_BAR = "{percentage:3.0f}%|{bar}| {n:.1f}/{total:g} kimg, {remaining} left"


class Reporter:
    """Reports nothing, as every rank but the first does."""

    def advance(self) -> None:
        """A step is done."""

    def say(self, *lines: str) -> None:
        pass

    def log(self, statistics: dict[str, dict[str, float]], warnings: Sequence[str] = ()) -> None:
        """A tick is over."""

    def log_metric(self, result: dict[str, Any], is_best: bool) -> None:
        pass

    def save_samples(self) -> None:
        pass

    def save_networks(self) -> None:
        pass

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        pass

    def check_saved(self) -> None:
        """The run is about to end. Raises if its last snapshot or checkpoint could not be written."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass


class RunDirectory(Reporter):
    """Prints tick lines, draws a progress bar on a terminal, and fills `run_dir`. A failed write earns a warning.

    `saved` is what the checkpoint that the run carries on from has of it.
    """

    def __init__(self, trainer: Trainer, saved: dict[str, Any] | None) -> None:
        self.trainer, options = trainer, trainer.options
        self.path = Path(options.run_dir)
        self.path.mkdir(parents=True, exist_ok=True)
        if options.carry_on:
            run_files.rewind(self.path, saved["lengths"] if saved else {}, trainer.nimg / 1000)
        introduce(trainer)

        self._bar: Any = tqdm(disable=True)
        self._next_plot, self._seconds = time.monotonic() + 5, 0.0
        self._unwritten: dict[str, str] = {}
        self._board = Board(self.path, self._kimg + 1 if saved else None)
        self._grid = SampleGrid(trainer.dataset, trainer.G.z_dim, options.random_seed, options.grid_size)
        if not saved:
            self._save_sheet(self._grid.reals, "reals.png", "Images/reals")
            self._save_sheet(self._fakes(), "fakes_init.png", None)
        terminal = sys.__stderr__  # The logger has taken over sys.stderr, and the bar is not for the log.
        self._bar = tqdm(
            total=options.total_kimg,
            initial=min(trainer.nimg / 1000, options.total_kimg),
            file=terminal,
            disable=not (terminal and terminal.isatty()),
            bar_format=_BAR,
            dynamic_ncols=True,
            leave=False,
            miniters=0,
            smoothing=0.02,
        )

    def advance(self) -> None:
        self._bar.update(min(self.trainer.nimg / 1000, self.trainer.options.total_kimg) - self._bar.n)

    def say(self, *lines: str) -> None:
        self._bar.clear()
        print(*lines, sep="\n", flush=True)
        self._bar.refresh()

    def log(self, statistics: dict[str, dict[str, float]], warnings: Sequence[str] = ()) -> None:
        self.say(status_line(statistics), *warnings)
        with self._writing("statistics"):
            append_line(self.path / STATS, json.dumps({**statistics, "timestamp": time.time()}))
        with self._writing("TensorBoard's file"):
            means = {name: statistic["mean"] for name, statistic in statistics.items()}
            self._board.add_scalars(means, self._kimg, means["Timing/total_sec"])
        self._seconds = statistics["Timing/total_sec"]["mean"]
        if time.monotonic() > self._next_plot or self.trainer.is_done:
            self._plot()

    def log_metric(self, result: dict[str, Any], is_best: bool) -> None:
        self._bar.clear()
        with self._writing("a metric"):
            if is_best:
                write_snapshot(self.path / "network-best.pkl", self.trainer.snapshot())
            report_metric(result | {"kimg": self.trainer.nimg / 1000}, self.path, self._snapshot_path)
            values = {f"Metrics/{key}": value for key, value in result["results"].items()}
            self._board.add_scalars(values, self._kimg, self._seconds)
        self._plot()

    def save_samples(self) -> None:
        self._save_sheet(self._fakes(), f"fakes{self._kimg:06d}.png", "Images/fakes")

    def save_networks(self) -> None:
        with self._writing("the snapshot"):
            write_snapshot(self._snapshot_path, self.trainer.snapshot())
            if keep := self.trainer.options.keep_snapshots:
                for older in snapshots(self.path)[:-keep]:
                    older.unlink()

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        if "the snapshot" in self._unwritten and self.trainer.is_done:
            return  # Or the run would count as finished, and never write it.
        with self._writing("the checkpoint"):
            checkpoint.save(self.path, state | {"lengths": run_files.lengths(self.path)})

    def check_saved(self) -> None:
        if lost := [
            f"{what} ({self._unwritten[what]})"
            for what in ("the snapshot", "the checkpoint")
            if what in self._unwritten
        ]:
            raise UserError(
                f"The run ended, but could not write {' or '.join(lost)}. Earlier files are intact. Free some space, "
                f"and --resume={self.path} repeats the work since the last checkpoint."
            )

    def __exit__(self, *exception: Any) -> None:
        self._bar.close()

    @property
    def _kimg(self) -> int:
        return self.trainer.nimg // 1000

    @property
    def _snapshot_path(self) -> Path:
        return self.path / f"network-snapshot-{self._kimg:06d}.pkl"

    def _plot(self) -> None:
        """Ticks of a few seconds share a plot, so that plotting stays a small part of the run."""
        start = time.monotonic()
        with self._writing(curves.FILE_NAME):
            curves.plot(self.path)
        self._next_plot = start + 20 * (time.monotonic() - start)

    @contextlib.contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        """The disk may have room again by the next time, and stopping would lose all since the last checkpoint."""
        try:
            yield
        except OSError as error:
            self._unwritten[what] = reason = error.strerror or str(error)
            self.say(f"Warning: cannot write {what} to {self.path}: {reason}. Training goes on; free some space.")
        else:
            self._unwritten.pop(what, None)

    def _fakes(self) -> np.ndarray:
        # Without gradients, several times the training batch fits in the same memory.
        with self.trainer.undisturbed():
            return self._grid.fakes(self.trainer.G_ema, self.trainer.device, 4 * self.trainer.micro_batch)

    def _save_sheet(self, sheet: np.ndarray, name: str, tag: str | None) -> None:
        with self._writing(name):
            save_image(sheet, self.path / name)
            if tag:
                self._board.add_sheet(tag, sheet, self._kimg, self.trainer.dataset.resolution)
