"""A summary of a training run's folder, for `stylegan info`."""

from pathlib import Path

from dnnlib import text
from dnnlib._shell import flag
from stylegan.runs import Run, numbered_runs


def runs_in(source: str) -> list[Run]:
    """Return the run at `source` or, if it is a folder of runs, all of them, oldest first."""
    if not Path(source).expanduser().is_dir():
        return []
    runs = [run for run in (Run(source), *numbered_runs(Run(source).path)) if _is_run(run)]
    return runs[:1] if runs[:1] == [Run(source)] else runs


def _is_run(run: Run) -> bool:
    return run.options_file.exists() or bool(run.snapshots or run.checkpoints)


def describe_run(run: Run) -> dict[str, str]:
    """Return the rows of the summary. The run may be from the reference implementation, which stores no settings."""
    options = text.read_json(run.options_file) if run.options_file.exists() else {}
    tick, total = (run.statistics or [{}])[-1], options.get("total_kimg")
    kimg, minutes = tick.get("Progress/kimg", 0), run.settings.get("minutes")
    total = None if minutes else total
    rows = {
        "Run": str(run),
        "Preset": run.settings.get("cfg", ""),
        "Progress": _progress(kimg, total, tick.get("Timing/total_hours")) if tick or total else "",
        "Snapshots": f"{len(run.snapshots)}, the newest {run.snapshots[-1].name}" if run.snapshots else "none yet",
        "Best": run.best_file.name if run.best else "",
    }
    rows |= {metric: _score(values) for metric, values in run.scores.items()}
    if run.grids:
        rows["Samples"] = str(run.grids[-1])
    if run.checkpoints and run.settings_file.exists():
        longer = f" --kimg={2 * total:g}" if total and kimg >= total else ""
        if minutes and tick.get("Progress/share_of_time") == 1:
            longer = f" --minutes={2 * minutes:g}"
        rows["To resume"] = f"stylegan train {flag('resume', run.path)}{longer}"
    return {name: value for name, value in rows.items() if value}


def _progress(kimg: float, total: float | None, hours: float | None) -> str:
    done = f"{kimg:g} of {total:g} kimg" if total else f"{kimg:g} kimg"
    if not hours:
        return done
    return f"{done}, in {hours:.1f} hours" if hours >= 1 else f"{done}, in {60 * hours:.0f} minutes"


def _score(by_kimg: dict[float, float]) -> str:
    last, lowest = max(by_kimg), min(by_kimg, key=by_kimg.__getitem__)
    newest = f"{by_kimg[last]:.4g} at {last:g} kimg"
    return newest if lowest == last else f"{newest}; its lowest was {by_kimg[lowest]:.4g} at {lowest:g}"
