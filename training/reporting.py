"""What a run shows and writes as it goes."""

import json
import sys
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from stylegan.formats.snapshot import write_snapshot
from stylegan.images import save_image
from training.forecast import introduce
from training.grids import SampleGrid
from training.health import Health
from training.ticks import status_line
from training.trainer import Trainer

_BOARD_SIDE = 1024  # TensorBoard gets a corner of each sheet: whole ones would add tens of megabytes apiece.
_BAR = "{percentage:3.0f}%|{bar}| {n:.1f}/{total:g} kimg, {remaining} left"


class Reporter:
    """Reports nothing, as every rank but the first does."""

    def advance(self) -> None:
        """A step is done."""

    def log(self, statistics: dict[str, dict[str, float]]) -> None:
        """A tick is over."""

    def save_samples(self) -> None:
        pass

    def save_networks(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass


class RunDirectory(Reporter):
    """Prints tick lines, draws a progress bar on a terminal, and fills `run_dir`."""

    def __init__(self, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.trainer, options = trainer, trainer.options
        self.path = Path(options.run_dir)
        self.path.mkdir(parents=True, exist_ok=True)
        if options.metrics:
            print(f"Note: this version does not compute metrics, so there will be no {', '.join(options.metrics)}.")
        introduce(trainer)

        self._board = SummaryWriter(str(self.path))
        self._grid = SampleGrid(trainer.dataset, trainer.G.z_dim, options.random_seed, options.grid_size)
        self._save_sheet(self._grid.reals, "reals.png", "Images/reals")
        self._save_sheet(self._fakes(), "fakes_init.png", None)
        self._health = Health()
        self._started = time.time()
        terminal = sys.__stderr__  # The logger has taken over sys.stderr, and the bar is not for the log.
        self._bar = tqdm(
            total=options.total_kimg,
            initial=trainer.nimg / 1000,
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

    def log(self, statistics: dict[str, dict[str, float]]) -> None:
        self._bar.clear()
        print(status_line(statistics), flush=True)
        if self.trainer.ada and (warning := self._health.check_augmentation(statistics["Progress/augment"]["mean"])):
            print(warning)
        self._bar.refresh()
        now = time.time()
        with (self.path / "stats.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps({**statistics, "timestamp": now}) + "\n")
        for name, statistic in statistics.items():
            self._board.add_scalar(name, statistic["mean"], self._kimg, walltime=now - self._started)
        self._board.flush()

    def save_samples(self) -> None:
        self._save_sheet(self._fakes(), f"fakes{self._kimg:06d}.png", "Images/fakes")

    def save_networks(self) -> None:
        write_snapshot(self.path / f"network-snapshot-{self._kimg:06d}.pkl", self.trainer.snapshot())

    def __exit__(self, *exception: Any) -> None:
        self._bar.close()
        self._board.close()

    @property
    def _kimg(self) -> int:
        return self.trainer.nimg // 1000

    def _fakes(self) -> np.ndarray:
        # Without gradients, several times the training batch fits in the same memory.
        return self._grid.fakes(self.trainer.G_ema, self.trainer.device, 4 * self.trainer.options.batch_gpu)

    def _save_sheet(self, sheet: np.ndarray, name: str, tag: str | None) -> None:
        save_image(sheet, self.path / name)
        if tag:
            side = max(_BOARD_SIDE, 2 * self.trainer.dataset.resolution)
            self._board.add_image(tag, sheet[:side, :side], self._kimg, dataformats="HWC")
