"""The curves of several runs in one figure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stylegan.runs import Run
from training.reports.curves import _PANELS, Curve, read_curves

_STYLES = "-", "--", ":", "-."


def overlaid(runs: Mapping[str, Path], by: str = "kimg", columns: int = 3) -> Any:
    """A Matplotlib figure with a panel for each quantity, the scores first, and a colour for each run."""
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, Curve]] = {}
    for name, folder in runs.items():
        for title, points in _curves(folder, by).items():
            panels.setdefault(title, {})[name] = points
    columns = max(min(columns, len(panels)), 1)
    rows = max(-(-len(panels) // columns), 1)
    figure = Figure((5 * columns, 2.9 * rows), dpi=130, layout="constrained")
    for place, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=title.replace("$", ""), xlabel=by)
        for name, points in curves.items():
            number = list(runs).index(name)
            look: dict[str, Any] = {
                "color": f"C{number}",
                "linestyle": _STYLES[number // 10 % len(_STYLES)],
                "label": name,
            }
            axes.plot(*zip(*sorted(points), strict=True), marker="." if len(points) < 40 else "", **look)
        axes.grid(alpha=0.3)
        if len(runs) > 1:
            axes.legend(frameon=False, ncols=-(-len(curves) // 6))
    return figure


def _curves(folder: Path, by: str) -> dict[str, Curve]:
    panels = sorted(read_curves(folder).items(), key=lambda panel: panel[0] in _PANELS)
    curves = {
        f"{title}: {label}" if title in ("Losses", "D's scores") else label: points
        for title, panel in panels
        for label, points in panel.items()
        if any(value for _, value in points)  # A run without ADA reports a probability of 0.
    }
    if by == "kimg":
        return curves
    ticks = [(t["Progress/kimg"], t["Timing/total_hours"]) for t in Run(folder).statistics if "Timing/total_hours" in t]
    kimg, hours = np.reshape(ticks, (-1, 2)).T
    return {title: [(np.interp(x, kimg, hours), y) for x, y in points] for title, points in curves.items() if ticks}
