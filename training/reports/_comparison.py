"""Runs side by side: the settings in which they differ, their best scores, their curves and their samples."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from dnnlib import text
from dnnlib.errors import UserError
from dnnlib.files import atomic_write
from dnnlib.notices import _printable
from metrics.catalogue import METRICS
from stylegan import _limits
from stylegan._run_summary import runs_in
from stylegan._spreadsheet import BYTE_ORDER_MARK, encode_rows
from stylegan.devices import pick_device
from stylegan.formats import _resolver
from stylegan.images import as_rgb, save_image
from stylegan.loading import load
from stylegan.runs import Run
from stylegan.tools._labels import Label, assorted_labels
from stylegan.tools.sampling import generate
from training.reports._overlay import overlaid

TABLE, CURVES, SAMPLES = "table.csv", "curves.png", "samples.png"

_NOT_COMPARED = {"outdir", "desc", "run_dir"}  # They only say where a run is.
_CELL, _LARGEST_CELL, _CAPTION = 128, 256, 20  # The heights of a row of samples and of its caption, in pixels.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Printing it shows its table."""

    runs: dict[str, Run]  # By the letters that stand for them.
    table: dict[str, list[str]]  # A cell for each run, by the row's title.
    notes: list[str]
    curves: Any  # A Matplotlib figure.
    samples: np.ndarray | None  # HWC uint8, with a row for each run that has a snapshot.

    def __str__(self) -> str:
        rows = [["", *self.runs], *([title, *cells] for title, cells in self.table.items())]
        rows = [[_printable(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        legend = [f"{letter}: {_printable(str(run))}" for letter, run in self.runs.items()]
        return "\n".join([*legend, "", *lines, *([""] if self.notes else []), *self.notes])

    def save(self, outdir: str | os.PathLike[str]) -> list[Path]:
        """Write the table, the curves and the samples into a folder, and return their paths."""
        if runs_in(str(folder := Path(outdir).expanduser())) == [Run(folder)]:
            raise UserError(f"{folder} is a run, whose own curves would be overwritten. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        rows = [["run", *map(str, self.runs.values())], *([title, *cells] for title, cells in self.table.items())]
        with atomic_write(folder / TABLE) as file:
            file.write(BYTE_ORDER_MARK + encode_rows(rows))
        with atomic_write(folder / CURVES) as file:
            self.curves.savefig(file, format="png", dpi=100)
        if self.samples is not None:
            save_image(self.samples, folder / SAMPLES)
        return [folder / name for name in (TABLE, CURVES, SAMPLES) if name != SAMPLES or self.samples is not None]


def compare(
    runs: Iterable[str | os.PathLike[str]],
    *,
    seeds: Sequence[int] = range(10),
    by: str = "kimg",
    truncation_psi: float = 1,
    class_idx: Label | None = None,
    device: str | torch.device = "cpu",
) -> Comparison:
    """Compare training runs, whether finished or not. Runs of NVIDIA's code work too.

    Args:
        runs: Their folders. A folder of runs stands for all that it holds. The samples are those of the newest
            snapshot, or of the best one for `"RUN:best"`.
        seeds: The seeds to draw with each run.
        by: What the curves are plotted against: `kimg`, or `hours` of training.
        truncation_psi: Below 1, images move towards the average one, which trades variety for quality.
        class_idx: The class for conditional runs. By default the columns take the classes in turn.
        device: Where the generators run.
    """
    if by not in ("kimg", "hours"):
        raise UserError(f"Curves are plotted by kimg or by hours, not by {by!r}.")
    found = list(dict.fromkeys(entry for source in runs for entry in _runs_of(os.fspath(source))))
    if not found:
        raise UserError("There is no run to compare. Give the folders of training runs.")
    named = {_letters(number): run for number, (run, _) in enumerate(found)}
    _limits.check_grid(len(found) * len(seeds := _limits.listed(seeds)), (3, _CELL, _CELL), "Give fewer seeds.")
    settings, scores = _settings(list(named.values())), [_best_scores(run) for run in named.values()]
    table = _rows(settings, only_differences=True) | _rows(list(map(_progress, named.values()))) | _rows(scores)
    device = pick_device(device)
    notes, strips = _notes_on_scores(list(named.values())), []
    for letter, (run, choice) in zip(named, found, strict=True):
        if not (run.snapshots or run.checkpoints):
            notes.append(f"Note: {letter} has no snapshot yet, so it has no samples.")
            continue
        try:
            G = load(file := Path(str(_resolver.named_path(f"{run}:{choice}"))), device)
            pictures = _pictures(G, seeds, truncation_psi, class_idx)
        except UserError as error:
            notes.append(f"Warning: {letter} has no samples. {error}")
            continue
        strips.append(_strip(f"{letter}: {run.path.absolute().name}/{file.name}", pictures))
        if class_idx is not None and not G.c_dim:
            notes.append(f"Warning: the class is ignored for {letter}, which has no classes.")
    width = max((strip.shape[1] for strip in strips), default=0)
    padded = [np.pad(strip, [(0, 0), (0, width - strip.shape[1]), (0, 0)], constant_values=255) for strip in strips]
    figure = overlaid({letter: run.path for letter, run in named.items()}, by)
    return Comparison(named, table, notes, figure, np.vstack(padded) if padded else None)


def _runs_of(source: str) -> list[tuple[Run, str]]:
    folder, choice = _resolver._split_choice(source)
    if folder is None or not (runs := runs_in(str(folder))):
        raise UserError(
            f"{source} is neither a training run nor a folder of runs. Give a folder that training has made."
        )
    return [(run, choice or "latest") for run in runs]


def _letters(number: int) -> str:
    """A to Z, then AA."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def _rows(columns: Sequence[Mapping[str, str]], only_differences: bool = False) -> dict[str, list[str]]:
    titles = dict.fromkeys(title for column in columns for title in column)
    rows = {title: [column.get(title, "") for column in columns] for title in titles}
    return {title: cells for title, cells in rows.items() if not only_differences or len(set(cells)) > 1}


def _settings(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Runs of the reference have no settings, so beside one of those, all runs are compared by their options."""
    trees = [run.settings for run in runs]
    if not all(trees):
        trees = [text.read_json(run.options_file) if run.options_file.exists() else {} for run in runs]
    columns = [dict(_flattened(tree)) for tree in trees]
    for title in ("data", "resume", "labels", "training_set_kwargs.path", "resume_pkl"):
        paths = {column[title] for column in columns if title in column}
        if len({Path(path).name for path in paths}) == len(paths):  # The names alone tell them apart.
            columns = [column | ({title: Path(column[title]).name} if title in column else {}) for column in columns]
    return columns


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif name not in _NOT_COMPARED and value is not None:
            yield f"{prefix}{name}", f"{value:.12g}" if isinstance(value, float) else str(value)


def _progress(run: Run) -> dict[str, str]:
    tick = (run.statistics or [{}])[-1]
    facts = {"kimg trained": tick.get("Progress/kimg"), "hours trained": tick.get("Timing/total_hours")}
    return {title: f"{value:.{1 if 'kimg' in title else 2}f}" for title, value in facts.items() if value is not None}


def _best_scores(run: Run) -> dict[str, str]:
    """A number that cannot rank snapshots has no best value, so its last one is given."""
    rankings: dict[str, Any] = {}
    for _, record in run.dated_scores():
        metric = METRICS.get(record["metric"])
        rankings |= {
            key: metric.better if metric and not place else None for place, key in enumerate(record["results"])
        }
    cells = {}
    for key, by_kimg in run.scores.items():
        if finite := {kimg: value for kimg, value in by_kimg.items() if np.isfinite(value)}:
            kimg = rankings[key](finite, key=finite.get) if rankings[key] else max(finite)
            cells[f"{'best' if rankings[key] else 'last'} {key}"] = f"{finite[kimg]:.4g} at {kimg:g} kimg"
    return cells


def _notes_on_scores(runs: Sequence[Run]) -> list[str]:
    methods: dict[str, set[tuple[Any, ...]]] = {}
    for run in runs:
        for _, record in run.dated_scores():
            if data := run.settings.get("data"):  # The reference does not record how it measured.
                facts = data, run.settings.get("resolution"), *map(record.get, ("detector", "num_real", "num_gen"))
                methods.setdefault(record["metric"], set()).add(facts)
    return [
        f"Warning: {metric} was measured on other data, sizes or sample counts in some runs, so it may not compare."
        for metric, ways in methods.items()
        if len(ways) > 1
    ]


def _pictures(G: Any, seeds: list[int], truncation_psi: float, class_idx: Label | None) -> list[np.ndarray]:
    if G.c_dim and class_idx is None:
        pairs = zip(seeds, assorted_labels(G, len(seeds)), strict=True)
        return [next(generate(G, [seed], truncation_psi=truncation_psi, class_idx=c)) for seed, c in pairs]
    return list(generate(G, seeds, truncation_psi=truncation_psi, class_idx=class_idx if G.c_dim else None))


def _strip(caption: str, pictures: list[np.ndarray]) -> np.ndarray:
    """Small images are enlarged by a whole factor, and large ones are reduced."""
    row = Image.fromarray(np.hstack([as_rgb(picture) for picture in pictures]))
    scale = max(_CELL // row.height, 1) if row.height <= _LARGEST_CELL else _LARGEST_CELL / row.height
    size = round(row.width * scale), round(row.height * scale)
    strip = Image.new("RGB", (size[0], size[1] + _CAPTION), "white")
    strip.paste(row.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS), (0, _CAPTION))
    ImageDraw.Draw(strip).text((2, 2), _printable(caption), "black", ImageFont.load_default(14))
    return np.asarray(strip)
