"""The inputs of a metric: a generator or its images, the real images, and optionally held-out images."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnnlib.download import local_path
from dnnlib.errors import InputError, UserError
from dnnlib.notices import notify
from dnnlib.trust import is_trusted
from metrics.metric_main import check_metrics, look_up
from metrics.options import MetricOptions
from stylegan._attributes import is_raw, vector_attributes
from stylegan._deep_images import own_window
from stylegan._protocol import Generator
from stylegan._shapes import ImageShape, as_resolution, image_shape
from stylegan._window import Window, as_window
from stylegan.data._label_files import find_table_again
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.data.preparation import Workshop
from stylegan.data.sources import is_here, open_source, resolve
from stylegan.data.survey import Survey
from stylegan.formats.snapshot import read_snapshot
from stylegan.runs import Run
from stylegan.tools.sampling import can_move

_DATASET = "stylegan.data.image_folder.ImageFolderDataset"
_STOCK_NAMES = (_DATASET, "training.dataset.ImageFolderDataset")

# The dataset keywords in a snapshot. The first group says how to read any image or label. The second selects and labels
# the images of the training set, and does not apply to other data.
_READING_KEYS = ("transform", "window", "padding", "attributes", "label_columns", "label_rules")
_SELECTION_KEYS = ("max_size", "random_seed", "class_order", "labels", "dedupe", "fps")


@dataclass(frozen=True)
class Subjects:
    """The inputs of a metric, as keywords of `MetricOptions`, and the run whose folder holds the model file."""

    options: dict[str, Any]
    run: Run | None = None
    is_other_data: bool = False  # Whether the real images are not the model's own training set.

    def with_labels(self, table: str | os.PathLike[str] | None) -> "Subjects":
        """Return a copy in which the real images take their labels from this table, if one is given."""
        if table is None:
            return self
        if not (keywords := self.options["dataset_kwargs"]):
            raise UserError("--labels applies to the real images, and none were given. Add --data.")
        return replace(self, options=self.options | {"dataset_kwargs": keywords | {"labels": os.fspath(table)}})

    def is_on_own_data(self, result: Mapping[str, Any]) -> bool:
        """Return whether a result was measured on exactly the images that the run was trained on."""
        if self.is_other_data or result.get("held_out"):
            return False
        keywords = self.options["dataset_kwargs"]
        if "num_real" not in result or keywords["class_name"] != _DATASET:
            return True
        return _matches_fingerprint(self.run, keywords) is not False  # The folder may have been edited since.


def of_model(file: str, names: Sequence[str], data: str | None, held_out: str | None) -> Subjects:
    """Return the inputs for a model file. Without `data`, the real images are the training set that it records."""
    snapshot = read_snapshot(file, needs_discriminator=False)
    if (G := snapshot["G_ema"]) is None:
        raise UserError(f"{file} has no generator. Give a whole snapshot.")
    check_metrics(names, can_move(G))
    path, shape, stored = local_path(file), image_shape(G), snapshot["training_set_kwargs"]
    run = Run(path.parent) if path and path.is_file() and Run(path.parent).options_file.exists() else None
    stored = stored if isinstance(stored, Mapping) else {}
    options = {"G": G, "held_out_kwargs": _held_out(shape, held_out, stored, names)}
    if data is not None and not _is_training_set(shape, data, stored, run):
        return Subjects(options | {"dataset_kwargs": _dataset_keywords(shape, data, stored)}, run, is_other_data=True)
    reals = _training_set(shape, stored) if data is None else _dataset_keywords(shape, data, stored, is_own=True)
    if "memorisation" in names and reals.get("class_name") == _DATASET and not _matches_fingerprint(run, reals):
        # If the folder has grown, the subset would no longer be the one that was trained on.
        reals.pop("max_size", None)
    return Subjects(options | {"dataset_kwargs": reals}, run)


def of_generator(G: Generator, names: Sequence[str], data: str | None, held_out: str | None) -> Subjects:
    check_metrics(names, can_move(G))
    shape = image_shape(G)
    known: dict[str, object] = {"window": own_window(G)}
    known["attributes"] = None if (attributes := vector_attributes(G)) and is_raw(attributes) else attributes
    stored = {key: value for key, value in known.items() if value}
    reals = {} if data is None else _dataset_keywords(shape, data, stored)
    return Subjects({"G": G, "dataset_kwargs": reals, "held_out_kwargs": _held_out(shape, held_out, stored, names)})


def of_images(generated: str, names: Sequence[str], data: str | None, held_out: str | None) -> Subjects:
    """Return the inputs for a set of generated images, which keep their size even if no network could have it."""
    for name in names:
        if not look_up(name).takes_images:
            raise UserError(f"{name} needs the generator itself, not its images. Give a model, or leave it out.")
    size = _survey(generated).common_size
    with contextlib.closing(ImageFolderDataset(generated, resize=True, resolution=size)) as images:
        shape = ImageShape(*images.image_shape)
    reals = {} if data is None else _dataset_keywords(shape, data, {})
    if deep := [path for path in (generated, data, held_out) if path and _has_sixteen_bits(path)]:
        notify(
            f"Note: {' and '.join(deep)} are read from 0 to 65535. For another window, prepare them with the dataset "
            "tool and --window."
        )
    options = {"generated_kwargs": _dataset_keywords(shape, generated, {}), "dataset_kwargs": reals}
    return Subjects(options | {"held_out_kwargs": _held_out(shape, held_out, {}, names)})


def _dataset_keywords(shape: ImageShape, data: str, stored: Mapping[str, Any], is_own: bool = False) -> dict[str, Any]:
    """Return the dataset keywords that read `data` in the same way as the model's training set was read."""
    kept = {key: stored[key] for key in _READING_KEYS + _SELECTION_KEYS * is_own if key in stored}
    if is_own:
        kept.setdefault("label_rules", 1)  # Snapshots without this key use the first version of the rules.
    elif "window" in kept and not _fits_bytes(as_window(kept["window"])) and not _survey(data).is_deep:
        del kept["window"]  # 8-bit images have had a window applied already.
    if os.path.isabs(table := str(kept.get("labels"))):  # noqa: PTH117
        kept["labels"] = find_table_again(table, str(stored.get("path")), resolve(data))
        if not _is_on_this_machine(kept["labels"]):
            notify(f"Note: the snapshot's labels, {kept.pop('labels')!r}, are not on this machine. Give --labels.")
    sizing = {"resolution": as_resolution(shape.size), "resize": True, "channels": shape.channels}
    return {"class_name": _DATASET, "path": resolve(data), **kept, **sizing}


def _training_set(shape: ImageShape, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of a snapshot's training set. Classes and URLs that the file names are not trusted."""
    if stored.get("class_name") not in _STOCK_NAMES:
        return dict(stored) if is_trusted() else {}
    if not _is_on_this_machine(stored.get("path")):
        notify(f"Note: the snapshot's data, {stored.get('path')!r}, is not on this machine.")
        return {}
    return _dataset_keywords(shape, stored["path"], stored, is_own=True) | {"xflip": stored.get("xflip", False)}


def _held_out(shape: ImageShape, data: str | None, stored: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    if data is None:
        return {}
    if "memorisation" not in names:
        raise UserError(
            "--held-out is the baseline of memorisation, which is not among --metrics. Add it. To compute a distance "
            "to these images, give them as --data."
        )
    # Opened now, to report a mistake before any metric runs.
    with MetricOptions.opened(keywords := _dataset_keywords(shape, data, stored)):
        return keywords


def _is_training_set(shape: ImageShape, data: str, stored: Mapping[str, Any], run: Run | None) -> bool:
    """Return whether `data` is the model's training set, judging by its path or, if it has moved, by its content."""
    if stored.get("class_name") not in _STOCK_NAMES:
        return False
    if isinstance(path := stored.get("path"), str) and os.path.realpath(path) == os.path.realpath(resolve(data)):
        return True
    unlabelled = {key: value for key, value in stored.items() if key != "labels"}
    try:
        return bool(_matches_fingerprint(run, _dataset_keywords(shape, data, unlabelled, is_own=True)))
    except UserError:  # The training set's options do not fit this data. A fault of the data itself is reported later.
        return False


def _matches_fingerprint(run: Run | None, keywords: Mapping[str, Any]) -> bool | None:
    """Return whether the dataset has the run's training images, or `None` if the run has no fingerprint file.

    The fingerprint has two hashes of each image, and a match of either is enough.
    """
    if run is None or not run.fingerprint_file.exists():
        return None
    try:
        with np.load(run.fingerprint_file) as file:
            before = file["hashes"]
    except Exception as error:  # A damaged archive can fail in any way.
        raise InputError(f"{run.fingerprint_file} is damaged. Delete it to identify the data by its path.") from error
    with MetricOptions.opened(keywords) as dataset:
        now = np.frombuffer(dataset.findings.hashes, "<u8").reshape(-1, 2)
    both_ways = (before, now), (now, before)
    return len(before) == len(now) and all(np.isin(ours, theirs).any(1).all() for ours, theirs in both_ways)


def _is_on_this_machine(path: object) -> bool:
    return isinstance(path, str) and is_here(path)


def _survey(data: str) -> Survey:
    with contextlib.closing(open_source(data)) as pictures:
        return Workshop(pictures).survey()


def _has_sixteen_bits(data: str) -> bool:
    return any(header.is_deep and header.value_range in (None, "0..65535") for header in _survey(data).headers)


def _fits_bytes(window: Window) -> bool:
    """Return whether the window could be in the units of 8-bit images, rather than 16-bit or floating-point ones."""
    return window[0] >= 0 and 1 < window[1] <= 255
