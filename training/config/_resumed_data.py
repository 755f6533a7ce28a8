"""Opening the data of a resumed run, keeping the numbers of its classes, and reporting what has changed."""

import contextlib
import os
from pathlib import Path

from dnnlib.errors import UserError
from stylegan.formats.snapshot import read_snapshot
from stylegan.runs import Run
from training.config._fingerprint import Fingerprint, class_order
from training.config.data import TrainingData, open_data
from training.config.settings import Settings
from training.config.stored import StoredRun


def reopen_data(stored: StoredRun, settings: Settings, dry_run: bool) -> TrainingData:
    run = Run(stored.path)
    data = open_data(settings, dry_run, attributes=stored.record.get("label_attributes"))
    before, changes = Fingerprint.load(run.fingerprint_file), []
    names = data.dataset.class_names or []
    old_names = (before.class_names if before else _names_in_snapshot(run)) if names else []
    if old_names and old_names != names and all(len(set(some)) == len(some) for some in (old_names, names)):
        with contextlib.closing(data.dataset):
            try:
                order = class_order(old_names, before, Fingerprint.of(data.dataset), names)
            except UserError as error:
                raise UserError(f"Cannot resume {run}. {error} Or: {stored.way_out()}") from error
        data = open_data(settings, dry_run, class_order=None if order == names else order)
        pairs = enumerate(zip(old_names, order, strict=True))
        changes += [f"class {number}, {old}, is now {new}" for number, (old, new) in pairs if old != new]

    old_path, new_path = stored.record["settings"]["data"], data.kwargs["path"]
    is_elsewhere = os.path.exists(new_path) and Path(old_path).is_absolute() and old_path != os.path.abspath(new_path)  # noqa: PTH100, PTH110
    if before and (now := Fingerprint.of(data.dataset)):
        changes += now.changes_since(before)
        if is_elsewhere:
            data.notes.append(f"Note: the run's data was at {old_path}, and is now at {new_path}.")
    elif is_elsewhere:
        data.notes.append(f"Warning: the run's data was at {old_path}. Whether {new_path} is the same was not checked.")
    if changes:
        data.notes.append(f"Warning: the run resumes with changed data: {'; '.join(changes)}.")
    return data


def _names_in_snapshot(run: Run) -> list[str]:
    """The class names in the newest readable snapshot, for a run that has no fingerprint of its data."""
    for path in reversed(run.snapshots):
        with contextlib.suppress(UserError):
            return list(getattr(read_snapshot(path, needs_discriminator=False)["G_ema"], "class_names", ()))
    return []
