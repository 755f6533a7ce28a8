"""The dataset that training uses for any source of images."""

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlib.errors import InputError, UserError
from stylegan._shapes import Resolution, Size, as_size, base_of
from stylegan._window import Window
from stylegan.data import _framing, arrays
from stylegan.data._label_files import Labelling, read_labels
from stylegan.data.dataset import Dataset
from stylegan.data.decoding import decode
from stylegan.data.errors import BadPicture
from stylegan.data.labels import Labels, Unlabelled
from stylegan.data.preparation import Workshop
from stylegan.data.report import Report
from stylegan.data.sources import open_source


class ImageFolderDataset(Dataset):
    """The images of a folder, an archive or any other source, in the order of their names.

    Images that cannot be read are skipped, and `report` names them.

    Args:
        path: Anything that `--data` accepts.
        resolution: A side, `"WxH"` or `(width, height)`. Without `resize`, every image must already have this size.
        resize: Whether to bring the images to the resolution. If none is given, a prepared dataset keeps its own, and
            any other gets `fallback_resolution` or a square that suits it.
        transform: How images are resized: `"center-crop"`, `"center-crop-wide"`, `"pad"` or `"stretch"`.
        channels: 1 for grey, 3 for RGB or 4 for RGBA. By default it follows from the images.
        fallback_resolution: The resolution for a dataset that is not prepared, if `resolution` is not given.
        dry_run: Download nothing, and write nothing to the cache.
        class_order: The class names in the order in which to number them, if that differs from the source's.
        labels: The path of a table of labels, or `"folders"` to take the topmost folders as classes.
        label_columns: The headings of the table's columns to use.
        attributes: A model's `label_attributes`. A table's labels are then encoded as they were for that model.
        label_rules: 1 reads labels as the first release did, for resuming its runs: the topmost folders are always the
            classes, and tables are not looked for.
        window: The stored values to map to black and white, or `"auto"`.
        padding: The colour of the borders that `transform` adds.
        bits: With 16, images are float32 values from 0 to 255. `None` chooses 16 if the files have more than 8 bits.
        dedupe: Leave out near-duplicates.
        fps: How many frames to take from each second of video.
        **super_kwargs: `max_size`, `use_labels`, `xflip` and `random_seed`, as in `Dataset`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        resolution: Resolution | None = None,
        *,
        resize: bool = False,
        transform: str = "center-crop",
        channels: int | None = None,
        fallback_resolution: Resolution | None = None,
        dry_run: bool = False,
        class_order: Sequence[str] | None = None,
        labels: str | os.PathLike[str] | None = None,
        label_columns: Sequence[str] | None = None,
        attributes: Sequence[dict[str, Any]] | None = None,
        label_rules: int = 2,
        window: str | Window | None = None,
        padding: str | None = None,
        bits: int | None = 8,
        dedupe: bool = False,
        fps: float | None = None,
        **super_kwargs: Any,
    ) -> None:
        self._source = source = open_source(path, dry_run, fps)
        source.label_rules, self._dry_run = label_rules, dry_run
        self._labelling = Labelling(os.fspath(labels) if labels else None, label_columns, attributes)
        workshop = Workshop(source, dry_run)
        self.survey = survey = workshop.survey()
        self._is_size_chosen = not resolution
        if resolution:
            size = as_size(resolution)
        elif not resize or survey.is_prepared or self._is_prepared_rectangle():
            size = survey.common_size
        else:
            size = as_size(fallback_resolution or survey.sensible_side())
        if resize and transform == "center-crop-wide":
            size = _wide_strip(size)
        value_window = workshop.window(survey, window)
        bits = bits or (16 if survey.is_deep else 8)
        self.recipe = recipe = survey.recipe(
            size, transform if resize else None, channels, window=value_window, padding=padding, bits=bits
        )
        self.pixel_type = np.uint8 if bits == 8 else np.float32
        self.findings, self._prepared = workshop.prepare(survey, recipe)
        self._ledger_path = workshop.ledger_path(recipe)
        self._usable = np.delete(np.arange(len(source.names)), list(self.findings.skipped))
        self._left_out = workshop.near_duplicates(survey, recipe) if dedupe else None
        self._rows = np.flatnonzero(~np.isin(self._usable, list(self._left_out or ())))  # These index `_usable`.
        if self._left_out:
            self.findings = self.findings.only(self._rows)
        self._stored_labels = self._read_labels() if super_kwargs.get("use_labels") else None
        if class_order and self._stored_labels:
            self._stored_labels = self._stored_labels.numbered_as(class_order, source.name)
        super().__init__(source.name, [len(self._rows), *recipe.shape], **super_kwargs)

    def _read_labels(self) -> Labels | None:
        found = read_labels(self._source, self._usable, self._labelling)
        return found and found._replace(values=found.values[self._rows])

    def _is_prepared_rectangle(self) -> bool:
        """Whether the dataset tool wrote this. One size is not enough, as one camera's photographs have that too."""
        is_possible = self.survey.uniform is not None and base_of(self.survey.common_size) is not None
        width, height = self.survey.common_size
        is_exported = all(re.fullmatch(r"\d{5}/img\d{8}\.png", name) for name in self._source.names)
        return is_possible and width != height and is_exported

    @property
    def class_names(self) -> list[str] | None:
        return None if self._stored_labels is None else self._stored_labels.class_names

    @property
    def label_attributes(self) -> list[dict[str, Any]] | None:
        attributes = self._stored_labels and self._stored_labels.attributes
        return list(attributes) if attributes else None

    @property
    def value_range(self) -> list[float] | None:
        if self.recipe.window or not self.survey.is_deep:
            return self.recipe.window and list(self.recipe.window)
        ranges = self.survey.tally("value_range")
        is_typed = 2 * ranges[None] > ranges.total()  # Most images are uint16, whose dtype implies the range.
        return list(map(float, arrays.RANGES["0..65535" if is_typed else self.recipe.usual_range]))

    @property
    def framing(self) -> list[Any] | None:
        """How the images were brought to their shape, unless they were cropped to their centres."""
        return _framing.of_recipe(self.recipe, self.survey) or _framing.recorded_in(self._source)

    @property
    def content_id(self) -> str | None:
        """An identifier that is equal for datasets with the same pixels, wherever they are stored."""
        chosen = hashlib.sha256(self._kept.tobytes()).hexdigest()[:16]
        return self.findings.digest and f"{self.findings.digest} {self.image_shape} {chosen} {self._mirrored}"

    def name_of(self, idx: int) -> str:
        """The name of the file that an item comes from."""
        return self._source.names[self._usable[self._rows[self._locate(idx)[0]]]]

    def report(self, thorough: bool = False) -> Report:
        """Return what was found and converted. The report describes labels even if they are not in use.

        With `thorough`, it also looks for near-duplicates, and for likely mistakes in labels that are not in use.
        """
        try:
            labels, fault = self._stored_labels or self._read_labels(), None
        except InputError as error:
            labels, fault = None, None if isinstance(error, Unlabelled) and not thorough else str(error)
        alike = self._left_out
        if alike is None and thorough:
            alike = Workshop(self._source, self._dry_run).near_duplicates(self.survey, self.recipe)
        return Report(
            *(self._source, self.survey, self.recipe, self.findings, labels, fault, self._is_size_chosen),
            near_duplicates=alike or {},
            is_deduped=self._left_out is not None,
            judges_labels=thorough or self._use_labels,
        )

    def close(self) -> None:
        self._source.close()
        if self._prepared:
            self._prepared.close()

    def _load_raw_image(self, raw_idx: int) -> np.ndarray:
        row = int(self._rows[raw_idx])
        pixels = self._prepared.read(row) if self._prepared else self._decode(int(self._usable[row]))
        return pixels if self.recipe.bits == 8 else pixels / np.float32(257)

    def _decode(self, index: int) -> np.ndarray:
        name = self._source.describe(index)
        try:
            return decode(self._source.read(index), name, self.recipe)[0]
        except BadPicture as reason:
            with contextlib.suppress(OSError):  # Damage to an archive does not show in the states of its members.
                self._ledger_path.unlink()
            raise InputError(f"{name} now {reason}. Restore it, or start again and it will be skipped.") from reason

    def _load_raw_labels(self) -> np.ndarray | None:
        return None if self._stored_labels is None else self._stored_labels.values


def _wide_strip(size: Size) -> Size:
    if size[0] != size[1]:
        raise UserError(
            f"center-crop-wide puts black bars on a square. For {size[0]}x{size[1]}, use --transform=center-crop."
        )
    return size[0], size[0] * 3 // 4
