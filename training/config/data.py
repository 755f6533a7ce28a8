"""Opening the data for a run, and describing it."""

import contextlib
import os
from typing import Any, NamedTuple

from dnnlib.errors import UserError
from stylegan._shapes import ImageShape, Resolution, as_resolution, as_size, size_text
from stylegan._window import window_text
from stylegan.data import labels
from stylegan.data._label_files import unread_tables
from stylegan.data._workshop import Workshop
from stylegan.data.dataset import Dataset
from stylegan.data.errors import NotFetched
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.data.report import Report
from stylegan.data.sources import name_of, open_source, resolve
from stylegan.data.survey import check_side
from training.config.settings import Settings

_ASSUMED_SIDE = 256
_READING = ("transform", "channels", "window", "padding", "fps", "label_columns")


class TrainingData(NamedTuple):
    dataset: Dataset
    kwargs: dict[str, Any]  # These open the same dataset again. A prepared one needs only the reference's keywords.
    summary: dict[str, str]
    notes: list[str]


def open_data(
    s: Settings,
    dry_run: bool,
    fallback_resolution: Resolution | None = None,
    class_order: list[str] | None = None,
    attributes: list[dict[str, Any]] | None = None,
    largest_side: int | None = None,
) -> TrainingData:
    """Open and check the data that the settings name. A resumed run passes its `class_order` and `attributes`.

    With `largest_side` and no resolution, even a prepared set is brought to `fallback_resolution`, or else made no
    larger than a square of that side.
    """
    if not s.data:
        raise UserError("Give --data: a folder, archive or URL of images, or --data=demo for the built-in faces.")
    check_side(s.resolution)
    path = resolve(s.data)
    kwargs: dict[str, Any] = {"path": path, "use_labels": s.cond, "max_size": s.subset, "xflip": s.mirror}
    kwargs |= {"resolution": s.resolution, "random_seed": s.seed}
    reading = {name: getattr(s, name) for name in _READING if getattr(s, name) is not None}
    optional = {"dedupe": s.dedupe, "class_order": class_order, "attributes": attributes}
    reading |= {name: value for name, value in optional.items() if value}
    reading |= {"labels": absolute_table_path(s.labels)} if s.labels else {}
    named = {"class_name": "training.dataset.ImageFolderDataset", **kwargs, **reading}
    try:
        rules: dict[str, Any] = {
            "bits": s.bits,
            "label_rules": s.label_rules,
            "fallback_resolution": fallback_resolution,
        }
        if largest_side and not s.resolution:
            kwargs["resolution"] = fallback_resolution or _at_most(largest_side, path, s, dry_run)
        dataset = ImageFolderDataset(**kwargs, **reading, **rules, resize=True, dry_run=dry_run)
    except NotFetched:
        assumed = min(_ASSUMED_SIDE, 1 << (s.cbase or _ASSUMED_SIDE).bit_length() - 1)
        size = as_size(s.resolution or fallback_resolution or assumed)
        note = f"Warning: a dry run does not download {path}. The options are those for images of {size_text(size)}."
        return TrainingData(Dataset(name_of(path), [1, s.channels or 3, *size[::-1]]), named, {"Dataset": path}, [note])

    count, size = len(dataset) // (2 if s.mirror else 1), ImageShape(*dataset.image_shape).size
    if min(size) < 8:
        raise UserError(f"The discriminator needs at least 8 px, not {min(size)}. Use --resolution=8.")
    if s.subset is not None and s.subset > count:
        raise UserError(f"--subset={s.subset} is more than the {count} images in {path}. Lower it, or leave it out.")
    report = dataset.report()
    if s.cond and not dataset.has_labels:
        tables = unread_tables(report.source)
        raise UserError(
            f"--cond=1 needs labels, and {path} has none. Sort the images into a folder for each class, or give "
            f"--labels a table{f' such as {tables[0]}' if tables else ''}, or leave --cond out."
        )
    summary, notes = report.summary(), report.notes()
    if s.resolution is None and dataset.recipe.transform is not None:
        reason = "to suit the model in --resume" if s.resume else "chosen for you"
        summary["Read as"] += f" ({reason}; --resolution sets it)"
    summary["Training on"] = f"{count:,} images{', and their mirror images' if s.mirror else ''}"
    if report.labels and not s.cond:
        notes.append("Note: the images have labels, which are not used. --cond=1 learns them.")
    if s.channels is None and dataset.num_channels == 4:
        notes.append(
            "Note: the images are RGBA, so the network learns transparency. --channels=3 puts them over white."
        )
    named |= {"max_size": count, "resolution": as_resolution(size)}
    return TrainingData(dataset, named | _decisions(dataset, report, s), summary, notes)


def _at_most(side: int, path: str, s: Settings, dry_run: bool) -> int | None:
    """`side` if the images are larger than that, or `None` if they are small enough as they are."""
    with contextlib.closing(open_source(path, dry_run, s.fps)) as source:
        survey = Workshop(source, dry_run).survey()
    return side if survey.sensible_side() > side else None


def absolute_table_path(labels: str) -> str:
    """The absolute path of a table of labels. `labels` may also be the word `folders`, or a file within the data."""
    return os.path.abspath(labels) if os.path.isfile(labels) else labels  # noqa: PTH100, PTH113


def _decisions(dataset: ImageFolderDataset, report: Report, s: Settings) -> dict[str, Any]:
    """The keywords that open the dataset again as it was opened now. A prepared set needs none."""
    recipe, is_prepared = dataset.recipe, labels.FILE_NAME in report.source.ignored
    decisions = {
        "resize": recipe.transform is not None,
        "window": recipe.window and window_text(recipe.window),
        "bits": recipe.bits > 8 and recipe.bits,
        "label_rules": s.cond and (s.label_rules < 2 or not is_prepared) and s.label_rules,
        "attributes": s.cond and report.labels and report.labels.origin and dataset.label_attributes,
    }
    return {name: value for name, value in decisions.items() if value}
