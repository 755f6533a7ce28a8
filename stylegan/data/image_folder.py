"""Any source of pictures as a dataset."""

import hashlib
import os
from typing import Any

import numpy as np

from dnnlib.errors import InputError
from stylegan.data.dataset import Dataset
from stylegan.data.decoding import decode
from stylegan.data.errors import BadPicture
from stylegan.data.labels import Unlabelled
from stylegan.data.preparation import Workshop
from stylegan.data.report import Report
from stylegan.data.sources import open_source


class ImageFolderDataset(Dataset):
    """The pictures of a folder, an archive or any other source, in the order of their names. Bad ones are left out.

    They must be of one size, and that must be `resolution` if it is given. With `resize`, `transform` makes them
    squares of that side. If there is none, a prepared set keeps its own, and any other gets `fallback_resolution` or
    one that suits it. A `dry_run` neither downloads nor writes to the cache.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        resolution: int | None = None,
        *,
        resize: bool = False,
        transform: str = "center-crop",
        channels: int | None = None,
        fallback_resolution: int | None = None,
        dry_run: bool = False,
        **super_kwargs: Any,
    ) -> None:
        self._source = source = open_source(path, dry_run)
        workshop = Workshop(source, dry_run)
        self.survey = survey = workshop.survey()
        if resize:
            side = resolution or (None if survey.is_prepared else fallback_resolution) or survey.sensible_side()
            size = side, side * 3 // 4 if transform == "center-crop-wide" else side
        else:
            size = (resolution, resolution) if resolution else survey.common_size
        self.recipe = survey.recipe(size, transform if resize else None, channels)
        self.findings, self._prepared = workshop.prepare(survey, self.recipe)
        self._places = np.delete(np.arange(len(source.names)), list(self.findings.skipped))
        self._stored_labels = source.labels(self._places) if super_kwargs.get("use_labels") else None
        super().__init__(source.name, [len(self._places), *self.recipe.shape], **super_kwargs)

    @property
    def class_names(self) -> list[str] | None:
        return None if self._stored_labels is None else self._stored_labels.class_names

    @property
    def content_id(self) -> str | None:
        """The same for datasets whose items have the same pixels, wherever they are stored."""
        chosen = hashlib.sha256(self._kept.tobytes()).hexdigest()[:16]
        return self.findings.digest and f"{self.findings.digest} {self.image_shape} {chosen} {self._mirrored}"

    def report(self) -> Report:
        """What was found and done. It tells of labels even if they are not in use."""
        try:
            labels, fault = self._stored_labels or self._source.labels(self._places), None
        except InputError as error:
            labels, fault = None, None if isinstance(error, Unlabelled) else str(error)
        return Report(self._source, self.survey, self.recipe, self.findings, labels, fault)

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
