"""What the folder of a training run holds, in words."""

from pathlib import Path

from dnnlib import text
from dnnlib._shell import flag
from stylegan.runs import Run, numbered_runs


def runs_in(source: str) -> list[Run]:
    """The run that `source` is, or else the runs in it, oldest first."""
    if not Path(source).expanduser().is_dir():
        return []
    runs = [run for run in (Run(source), *numbered_runs(Run(source).path)) if _is_run(run)]
    return runs[:1] if runs[:1] == [Run(source)] else runs


def _is_run(run: Run) -> bool:
    return run.options_file.exists() or bool(run.snapshots or run.checkpoints)


def describe_run(run: Run) -> dict[str, str]:
    """It may be one of the reference's, which has no settings."""
    options = text.read_json(run.options_file) if run.options_file.exists() else {}
    ticks, settings = run.statistics, run.settings
    kimg, total = ticks[-1].get("Progress/kimg", 0) if ticks else 0, options.get("total_kimg")
    hours = ticks[-1].get("Timing/total_hours") if ticks else None
    progress = f"{kimg:g} of {total:g} kimg" if total else f"{kimg:g} kimg" if ticks else ""
    rows = {
        "Run": str(run),
        "Preset": settings.get("cfg", ""),
        "Progress": progress + (f", in {hours:.1f} hours" if hours >= 1 else f", in {60 * hours:.0f} min")
        if hours
        else progress,
        "Snapshots": f"{len(run.snapshots)}, the newest {run.snapshots[-1].name}" if run.snapshots else "none yet",
        "Best": run.best_file.name if run.best else "",
    }
    for metric, values in run.scores.items():
        last, least = max(values), min(values, key=values.__getitem__)
        rows[metric] = f"{values[last]:.4g} at {last:g} kimg" + f" (lowest: {values[least]:.4g} at {least:g})" * (
            least != last
        )
    if run.grids:
        rows["Samples"] = str(run.grids[-1])
    if run.checkpoints and run.settings_file.exists():
        longer = f" --kimg={2 * total:g}" if total and kimg >= total else ""
        rows["To carry on"] = f"python train.py {flag('resume', run.path)}{longer}"
    return {name: value for name, value in rows.items() if value}
