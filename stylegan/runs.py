"""The folder of a training run. No other module knows what its files are called."""

import contextlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any

from dnnlib import text
from dnnlib.errors import InputError

OPTIONS, STATS = "training_options.json", "stats.jsonl"
MODEL_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".safetensors")
"""The usual suffixes of model files. A file's format is recognised from its contents, not from its suffix."""
_BOARD_GRID = "grids/events.out.tfevents.{}"


class Run(os.PathLike[str]):
    """The folder of a training run, which may be finished or still running, and ours or from NVIDIA's code.

    Every property reads the folder again. A `Run` is accepted wherever its path is, so `stylegan.load(run)` loads its
    newest snapshot.

    Args:
        path: The run's folder.

    Attributes:
        path: The run's folder, as a `Path`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._point_at(Path(path).expanduser())

    def _point_at(self, path: Path) -> None:
        self.path = path
        self.options_file, self.settings_file = path / OPTIONS, path / "settings.json"
        self.log_file, self.stats_file, self.curves_file = path / "log.txt", path / STATS, path / "curves.png"
        self.reals_file, self.best_file = path / "reals.png", path / "network-best.pkl"
        self.samples_file, self.morph_file = path / "samples.png", path / "morph.gif"
        self.lock_file, self.trackers_file = path / ".lock", path / "trackers.json"
        self.fingerprint_file, self.other_scores_file = path / "data-fingerprint.npz", path / "other-scores.jsonl"

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    __str__ = __fspath__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def latest(self) -> Path | None:
        """The newest snapshot, if there is one yet."""
        self._check_is_run()
        return max(self.snapshots, default=None)

    @property
    def best(self) -> Path | None:
        """The snapshot with the best score. There is none if the run had no metric that can rank snapshots."""
        self._check_is_run()
        return self.best_file if self.best_file.exists() else None

    @property
    def snapshots(self) -> list[Path]:
        """The snapshots, oldest first. Each is a model file that `stylegan.load` opens."""
        return sorted(self.path.glob("network-snapshot-[0-9]*.pkl"))

    @property
    def checkpoints(self) -> list[Path]:
        """The checkpoints, oldest first. Each has the full training state, from which the run can be resumed."""
        return sorted(self.path.glob(f"checkpoint-{'[0-9]' * 10}.safetensors"))

    @property
    def grids(self) -> list[Path]:
        """The grids of generated images, oldest first."""
        return sorted(self.path.glob("fakes[0-9]*.png"))

    @property
    def scores(self) -> dict[str, dict[float, float]]:
        """Each metric's values on the run's own data, by kimg, such as `{"fd_resnet18": {4.0: 337.2, 8.0: 291.5}}`."""
        self._check_is_run()
        scores: dict[str, dict[float, float]] = {}
        for kimg, record in sorted(self.dated_scores(), key=lambda dated: dated[0]):
            for key, value in record["results"].items():
                scores.setdefault(key, {})[kimg] = value
        return scores

    @property
    def statistics(self) -> list[dict[str, float]]:
        """For each tick, the mean of every statistic, such as `Progress/kimg` and `Loss/G/loss`."""
        self._check_is_run()
        ticks = read_records(self.stats_file)
        return [{name: value["mean"] for name, value in tick.items() if isinstance(value, dict)} for tick in ticks]

    @property
    def settings(self) -> dict[str, Any]:
        """The value of every setting. It is empty for runs of NVIDIA's code and for direct calls of `training_loop`."""
        self._check_is_run()
        if not self.settings_file.exists():
            return {}
        return text.read_json(self.settings_file)["settings"]

    def _check_is_run(self) -> None:
        has_records = self.options_file.exists() or self.stats_file.exists() or self.reals_file.exists()
        if not (has_records or self.snapshots or self.checkpoints):
            inside = f", such as {runs[-1].path}" if (runs := numbered_runs(self.path)) else ""
            raise InputError(f"{self.path} is not the folder of a training run. Give one that is{inside}.")

    def dated_scores(self) -> list[tuple[float, dict[str, Any]]]:
        """Return the metric records that make up the run's curves, each with the kimg at which it was measured.

        A record that was added after training has no kimg of its own, and takes it from the name of its snapshot.
        """
        dated = []
        for record in (record for path in self.score_files() for record in _comparable_records(read_records(path))):
            numbered = re.search(r"(\d+)\.pkl$", record.get("snapshot_pkl") or "")
            if (kimg := record.get("kimg", numbered and float(numbered[1]))) is not None:
                dated.append((kimg, record))
        return dated

    def snapshot_file(self, nimg: int) -> Path:
        """Return the path of the snapshot after `nimg` training images."""
        return self.path / f"network-snapshot-{nimg // 1000:06d}.pkl"

    def nimg_of(self, checkpoint: Path) -> int:
        """Return the number of training images at which a checkpoint was saved."""
        return int(checkpoint.stem.removeprefix("checkpoint-"))

    def surplus(self, keep: int, nimg: int) -> list[Path]:
        """Return the files to delete so that only the last `keep` of each kind remain, among those up to `nimg`.

        Files that the user has renamed are never included.
        """
        surplus = sorted(self.path.glob("checkpoint-*.damaged"))[:-keep]
        copy_checks = "memorisation{}.png", "memorisation{}.json"
        for name in ("network-snapshot-{}.pkl", "fakes{}.png", *copy_checks, _BOARD_GRID):
            found, present = self.path.glob(name.format("[0-9]" * 6)), self.path / name.format(f"{nimg // 1000:06d}")
            surplus += sorted(path for path in found if path <= present)[:-keep]
        return surplus

    def checkpoint_file(self, nimg: int) -> Path:
        """Return the path of the checkpoint after `nimg` training images."""
        return self.path / f"checkpoint-{nimg:010d}.safetensors"

    def grid_file(self, nimg: int | None) -> Path:
        """Return the path of the sample grid after `nimg` training images, or for `None` before the first step."""
        return self.path / ("fakes_init.png" if nimg is None else f"fakes{nimg // 1000:06d}.png")

    def memorisation_file(self, of: int | str) -> Path:
        """Return the path of the memorisation figure, for a number of training images or a model file's name."""
        label = f"{of // 1000:06d}" if isinstance(of, int) else "-" + re.sub(r"[^A-Za-z0-9_-]", "_", Path(of).stem)
        return self.path / f"memorisation{label}.png"

    def score_file(self, metric: str) -> Path:
        """Return the path of the file with this metric's records."""
        return self.path / f"metric-{metric}.jsonl"

    def score_files(self) -> list[Path]:
        """Return the files of all metrics that have records."""
        return sorted(self.path.glob("metric-*.jsonl"))

    def new_board_file(self) -> Path:
        """Return a path for a new TensorBoard event file."""
        # TensorBoard reads event files in the order of their names.
        return self.path / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"

    def board_grid_file(self, kimg: int) -> Path:
        """Return the path of a separate TensorBoard file for one grid, which can be deleted with that grid."""
        return self.path / _BOARD_GRID.format(f"{kimg:06d}")

    def board_files(self) -> list[Path]:
        """Return the TensorBoard event files, oldest first."""
        return sorted(self.path.glob("events.out.tfevents.*"))


def _comparable_records(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Select the records of one metric that belong on its curve.

    Those written during training, which have a `kimg`, always do. One that was added later does only if its snapshot
    has no score yet, and it was measured with the same detector and sample counts.
    """

    def method(record: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(record.get(fact) for fact in ("detector", "num_real", "num_gen"))

    if not (during := [record for record in records if "kimg" in record]):
        return records
    methods, scored = {method(record) for record in during}, {record.get("snapshot_pkl") for record in during}
    afterwards = [record for record in records if "kimg" not in record and record.get("snapshot_pkl") not in scored]
    return during + [record for record in afterwards if method(record) in methods]


def snapshots(run_dir: Path) -> list[Path]:
    """Return the snapshots of a run, oldest first."""
    return Run(run_dir).snapshots


def holds_runs(source: str) -> bool:
    """Return whether `source` is a run or a folder of runs, whose sample grids must not be taken for a dataset."""
    folder = Path(source).expanduser()
    return os.path.isdir(folder) and _newest_with_snapshots(folder) is not None  # noqa: PTH112


def snapshots_of_newest_run(folder: Path) -> list[Path]:
    """Return the snapshots of the run in `folder`, or of the newest run below it that has any."""
    run = newest_run(folder)
    return run.snapshots or run.checkpoints[-1:]


def newest_run(folder: Path) -> Run:
    if run := _newest_with_snapshots(folder):
        return run
    raise InputError(f"{folder} holds no network-snapshot-*.pkl. Give a model file, or the folder of a training run.")


def _newest_with_snapshots(folder: Path) -> Run | None:
    return next(
        (run for run in (Run(folder), *reversed(numbered_runs(folder))) if run.snapshots or run.checkpoints), None
    )


def numbered_runs(outdir: Path) -> list[Run]:
    """Return the numbered run folders in `outdir`, oldest first."""
    return [Run(path) for path in sorted(outdir.glob("[0-9]*/"))]


def next_run(outdir: Path, description: str) -> Run:
    """A run that does not exist yet, whose number follows those of the runs in `outdir`."""
    numbers = [int(match[0]) for run in numbered_runs(outdir) if (match := re.match(r"[0-9]+", run.path.name))]
    return Run(outdir / f"{max(numbers, default=-1) + 1:05d}-{description}")


def read_records(path: Path) -> list[dict[str, Any]]:
    """Return the records of a .jsonl file, skipping incomplete lines. A missing file has none."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return records
