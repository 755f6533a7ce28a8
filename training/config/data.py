"""Opening the data for a run, and what to say of it."""

from typing import Any, NamedTuple

from dnnlib.errors import UserError
from stylegan._shapes import ImageShape, Resolution, as_resolution, as_size, size_text
from stylegan.data.dataset import Dataset
from stylegan.data.errors import NotFetched
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.data.sources import name_of, resolve
from stylegan.data.survey import check_side
from training.config.settings import Settings

_ASSUMED_SIDE = 256


class TrainingData(NamedTuple):
    dataset: Dataset
    kwargs: dict[str, Any]  # What opens the same dataset again. For a prepared one, only the reference's keywords.
    summary: dict[str, str]
    notes: list[str]


def open_data(
    s: Settings, dry_run: bool, fallback_resolution: Resolution | None = None, class_order: list[str] | None = None
) -> TrainingData:
    if not s.data:
        raise UserError("Give --data: a folder, archive or URL of pictures, or --data=demo for the built-in faces.")
    check_side(s.resolution)
    path = resolve(s.data)
    kwargs: dict[str, Any] = {"path": path, "use_labels": s.cond, "max_size": s.subset, "xflip": s.mirror}
    kwargs |= {"resolution": s.resolution, "random_seed": s.seed}
    wishes = {name: getattr(s, name) for name in ("transform", "channels") if getattr(s, name) is not None}
    wishes |= {"class_order": class_order} if class_order else {}
    named = {"class_name": "training.dataset.ImageFolderDataset", **kwargs, **wishes}
    try:
        dataset = ImageFolderDataset(
            **kwargs, **wishes, resize=True, fallback_resolution=fallback_resolution, dry_run=dry_run
        )
    except NotFetched:
        assumed = min(_ASSUMED_SIDE, 1 << (s.cbase or _ASSUMED_SIDE).bit_length() - 1)
        size = as_size(s.resolution or fallback_resolution or assumed)
        note = f"Warning: a dry run does not download {path}. The options are those for pictures of {size_text(size)}."
        return TrainingData(Dataset(name_of(path), [1, s.channels or 3, *size[::-1]]), named, {"Dataset": path}, [note])

    count, size = len(dataset) // (2 if s.mirror else 1), ImageShape(*dataset.image_shape).size
    if min(size) < 8:
        raise UserError(f"The discriminator needs at least 8 px, not {min(size)}. Use --resolution=8.")
    if s.subset is not None and s.subset > count:
        raise UserError(f"--subset={s.subset} is more than the {count} pictures in {path}. Lower it, or leave it out.")
    if s.cond and not dataset.has_labels:
        raise UserError(
            f"--cond=1 needs labels, and {path} has none. Sort the pictures into a folder for each class, or list "
            "their labels in a dataset.json, or leave --cond out."
        )
    report = dataset.report()
    summary, notes = report.summary(), report.notes()
    if s.resolution is None and dataset.recipe.transform is not None:
        summary["Read as"] += " (chosen for you; --resolution sets it)"
    summary["Training on"] = f"{count:,} pictures{', and their mirror images' if s.mirror else ''}"
    if report.labels and not s.cond:
        notes.append("Note: the pictures have labels, which are not used. --cond=1 learns them.")
    if s.channels is None and dataset.num_channels == 4:
        notes.append(
            "Note: the pictures are RGBA, so the network learns transparency. --channels=3 puts them over white."
        )
    resize = {"resize": True} if dataset.recipe.transform else {}
    return TrainingData(
        dataset, named | {"max_size": count, "resolution": as_resolution(size)} | resize, summary, notes
    )
