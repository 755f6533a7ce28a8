"""The plot of a run's losses, scores, augmentation and metrics."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dnnlib.files import staged
from stylegan.events import End, Event, Scores, Tick
from stylegan.runs import Run, read_records

_PANELS = {
    "Losses": {"G": "Loss/G/loss", "D": "Loss/D/loss", "critic": "Loss/critic/loss"},
    "D's scores": {"real": "Loss/scores/real", "fake": "Loss/scores/fake"},
    "Augmentation and variety": {
        "ADA's p": "Progress/augment",
        "variety, against the data's": "Progress/diversity",
        "coverage": "Progress/coverage",
    },
}
_FURTHER_TERM = re.compile(r"Loss/[GD]/(?!loss$|reg$).+")  # Those of the training methods, and the user's own.

Curve = Sequence[tuple[float, float]]


class _Curves:
    """A callback. It skips ticks if they are short, so that plotting takes about 2% of the run at most."""

    def __init__(self) -> None:
        self._next_plot, self._is_outdated = time.monotonic() + 5, False

    def __call__(self, event: Event) -> None:
        start = time.monotonic()
        self._is_outdated |= isinstance(event, Tick | Scores)
        is_ending = isinstance(event, End) and event.outcome != "failed"
        if self._is_outdated and (isinstance(event, Scores) or is_ending or start > self._next_plot):
            self._is_outdated = False
            plot(event.run.path)
            self._next_plot = start + 50 * (time.monotonic() - start)


def read_curves(run_dir: Path) -> dict[str, dict[str, Curve]]:
    """Points of (kimg, value), by panel and by name."""
    ticks = read_records(Run(run_dir).stats_file)
    further = {name.removeprefix("Loss/"): name for tick in ticks for name in tick if _FURTHER_TERM.fullmatch(name)}
    statistics = _PANELS | {"Losses": _PANELS["Losses"] | further}
    panels: dict[str, dict[str, Any]] = {
        title: {
            label: [(tick["Progress/kimg"]["mean"], tick[name]["mean"]) for tick in ticks if name in tick]
            for label, name in names.items()
        }
        for title, names in statistics.items()
    }
    for kimg, record in Run(run_dir).dated_scores():
        for key, value in record["results"].items():
            panels.setdefault(record["metric"], {}).setdefault(key, []).append((kimg, value))
    return panels


def plot(run_dir: Path) -> None:
    with staged(Run(run_dir).curves_file, empties_old=True) as partial:
        figure(run_dir).savefig(partial, format="png", dpi=90)


def figure(run_dir: Path) -> Any:
    from matplotlib.figure import Figure

    # A run without a discriminator has none of its scores.
    panels = {
        title: curves for title, curves in read_curves(run_dir).items() if title == "Losses" or any(curves.values())
    }
    columns = min(len(panels), 4 if len(panels) == 4 else 3)
    rows = -(-len(panels) // columns)
    result = Figure((4.2 * columns, 3.3 * rows))
    result.subplots_adjust(0.2 / columns, 0.16 / rows, 0.99, 1 - 0.1 / rows, 0.22, 0.4)
    for place, (title, curves) in enumerate(panels.items(), 1):
        axes = result.add_subplot(rows, columns, place, title=title.replace("$", ""), xlabel="kimg")
        for label, points in curves.items():
            if points:
                axes.plot(
                    *zip(*sorted(points), strict=True), ".-" if len(points) < 40 else "-", label=label.replace("$", "")
                )
        axes.grid(alpha=0.3)
        if len(curves) > 1 and axes.lines:
            axes.legend(frameon=False)
    return result
