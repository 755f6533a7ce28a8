"""Any source of pictures as a dataset."""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlib.errors import InputError, UserError
from stylegan._shapes import Resolution, Size, as_size, base_of
from stylegan.data.dataset import Dataset
from stylegan.data.decoding import decode
from stylegan.data.errors import BadPicture
from stylegan.data.labels import Unlabelled
from stylegan.data.preparation import Workshop
from stylegan.data.report import Report
from stylegan.data.sources import open_source


class ImageFolderDataset(Dataset):
    """The pictures of a folder, an archive or any other source, in the order of their names. Bad ones are left out.

    They must be of one size, and that must be `resolution` if it is given: a side, `"WxH"` or `(width, height)`. With
    `resize`, `transform` brings them to that size. If there is none, a prepared set keeps its own, and any other gets
    `fallback_resolution` or a square that suits it. A `dry_run` neither downloads nor writes to the cache.
    `class_order` lists the names of the classes, if they are to be numbered otherwise than the source does.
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
        **super_kwargs: Any,
    ) -> None:
        self._source = source = open_source(path, dry_run)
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
        self.recipe = survey.recipe(size, transform if resize else None, channels)
        self.findings, self._prepared = workshop.prepare(survey, self.recipe)
        self._places = np.delete(np.arange(len(source.names)), list(self.findings.skipped))
        self._stored_labels = source.labels(self._places) if super_kwargs.get("use_labels") else None
        if class_order and self._stored_labels:
            self._stored_labels = self._stored_labels.numbered_as(class_order, source.name)
        super().__init__(source.name, [len(self._places), *self.recipe.shape], **super_kwargs)

    def _is_prepared_rectangle(self) -> bool:
        """Photographs from one camera are alike too, so the files must also be named as a dataset tool names them."""
        is_possible = self.survey.uniform is not None and base_of(self.survey.common_size) is not None
        width, height = self.survey.common_size
        is_exported = all(re.fullmatch(r"\d{5}/img\d{8}\.png", name) for name in self._source.names)
        return is_possible and width != height and is_exported

    @property
    def class_names(self) -> list[str] | None:
        return None if self._stored_labels is None else self._stored_labels.class_names

    @property
    def content_id(self) -> str | None:
        """The same for datasets whose items have the same pixels, wherever they are stored."""
        chosen = hashlib.sha256(self._kept.tobytes()).hexdigest()[:16]
        return self.findings.digest and f"{self.findings.digest} {self.image_shape} {chosen} {self._mirrored}"

    def name_of(self, idx: int) -> str:
        """The name of the file that an item comes from."""
        return self._source.names[self._places[self._locate(idx)[0]]]

    def report(self) -> Report:
        """What was found and done. It tells of labels even if they are not in use."""
        try:
            labels, fault = self._stored_labels or self._source.labels(self._places), None
        except InputError as error:
            labels, fault = None, None if isinstance(error, Unlabelled) else str(error)
        return Report(self._source, self.survey, self.recipe, self.findings, labels, fault, self._is_size_chosen)

    def close(self) -> None:
        self._source.close()
        if self._prepared:
            self._prepared.close()

    def _load_raw_image(self, raw_idx: int) -> np.ndarray:
        if self._prepared:
            return self._prepared.read(raw_idx)
        place = int(self._places[raw_idx])
        name = self._source.describe(place)
        try:
            return decode(self._source.read(place), name, self.recipe)[0]
        except BadPicture as reason:
            raise InputError(f"{name} now {reason}. Restore it, or start again and it will be skipped.") from reason

    def _load_raw_labels(self) -> np.ndarray | None:
        return None if self._stored_labels is None else self._stored_labels.values


def _wide_strip(size: Size) -> Size:
    if size[0] != size[1]:
        raise UserError(
            f"center-crop-wide puts black bars on a square. For {size[0]}x{size[1]}, use --transform=center-crop."
        )
    return size[0], size[0] * 3 // 4
