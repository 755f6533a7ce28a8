"""A folder or an archive in which there are DICOM files. Each frame is an image."""

import contextlib
import copy
import functools
import io
import warnings
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from dnnlib.parallel import ordered_map
from stylegan.data import codecs, labels
from stylegan.data.cache import Shelf
from stylegan.data.decoding import Stored
from stylegan.data.errors import BadPicture
from stylegan.data.sources import _dicom_files
from stylegan.data.sources._bundles import Concatenation, LazyNames
from stylegan.data.sources.trees import Tree, is_hidden

_RECORD = "frames.json"
_MOST_FRAMES = 10**6  # A damaged header may claim any number.


def dicom_files(tree: Tree) -> list[str]:
    """List the DICOM files. Scanners often use no suffix, as in `IM0001`, so such files are checked by content."""

    def has_signature(file: str) -> bool:
        with contextlib.suppress(BadPicture, OSError), tree.open_file(file) as stream:
            return codecs.starts_like_dicom(stream.read(codecs.DICOM_START))
        return False

    found = [file for file in tree.names if codecs.suffix_of(file) in codecs.DICOM_SUFFIXES]
    unknown = (file for file in tree.ignored if codecs.is_picture(file) is None and not is_hidden(file))
    # Among ordinary images, files with an alphabetic suffix are probably annotations, and are not opened.
    if len(found) < len(tree.names):
        unknown = (file for file in unknown if not _is_annotation(codecs.suffix_of(file)))
    return found + list(filter(has_signature, unknown))


class Dicom(Tree):
    """The images of `tree` and the frames of its DICOM `files`. One of several frames is named `scan.dcm#3`."""

    def __init__(self, tree: Tree, files: Sequence[str], dry_run: bool) -> None:
        self.name, self.location, self.unfollowed = tree.name, tree.location, tree.unfollowed
        self._tree, self._dicom = copy.copy(tree), set(files)
        self._tree.names = sorted({*tree.names, *files})
        self._tree.ignored = [file for file in tree.ignored if file not in self._dicom]
        self._last: tuple[str, Any, bytes | None] | None = None
        self._layout = Concatenation(counts := self._count_frames(dry_run))
        self.names = LazyNames(self._layout, functools.partial(_name_of_frame, self._tree.names, counts))
        empty = [file for file, count in zip(self._tree.names, counts, strict=True) if not count]
        self.ignored = sorted([*self._tree.ignored, *empty])
        self.has_one_range = len(self._dicom) == len(self._tree.names)

    def file_of(self, index: int) -> str:
        return self._tree.names[self._layout.locate(index)[0]]

    def open_file(self, name: str) -> IO[bytes]:
        return self._tree.open_file(name)

    def open(self, index: int) -> Stored:  # type: ignore[override]
        file_number, frame = self._layout.locate(index)
        if (file := self._tree.names[file_number]) not in self._dicom:
            return self._tree.open(file_number)
        # A file of many frames is parsed, and taken from its archive, once for all of them.
        last = self._last
        _, header, data = last if last and last[0] == file else (file, None, None)
        with io.BytesIO(data) if data else self._tree.open_file(file) as stream:
            if header is None:
                header = _dicom_files.read_header(stream, self.describe(index))
                self._last = file, header, stream.getvalue() if isinstance(stream, io.BytesIO) else None
            return _dicom_files.read_frame(stream, header, frame, self.describe(index))

    def read(self, index: int) -> Stored:
        file_number, _ = self._layout.locate(index)
        return self.open(index) if self._tree.names[file_number] in self._dicom else self._tree.read(file_number)

    def state(self) -> object:
        return "DICOM", self._tree.state()

    def picture_states(self) -> np.ndarray:
        return self._layout.states(self._tree.picture_states())

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        """Give each file's label to all of its frames."""
        files, indices = np.unique(
            np.repeat(np.arange(len(self._layout.counts)), self._layout.counts)[kept], False, True
        )
        self._tree.label_rules = self.label_rules
        found = self._tree.labels(files)
        return found and found._replace(values=found.values[indices])

    def close(self) -> None:
        self._last = None
        self._tree.close()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_last": None}

    def _count_frames(self, dry_run: bool) -> list[int]:
        """Count each file's frames. The counts are cached, so only the headers of new files are read."""
        shelf = Shelf(self.name, f"frames in {self.location}", None)
        known = dict(shelf.load(_RECORD) or ())
        states = self._tree.picture_states().tolist()
        if new := [index for index, state in enumerate(states) if state not in known]:
            with warnings.catch_warnings(action="ignore"):  # pydicom's warnings do not name the file.
                counts = ordered_map(self._count, [self._tree.names[index] for index in new], "Counting frames")
                known.update(zip((states[index] for index in new), counts, strict=True))
            if not dry_run:
                with contextlib.suppress(OSError), shelf.writing():  # A read-only cache only costs time.
                    shelf.save(_RECORD, [(state, known[state]) for state in states])
        return [known[state] for state in states]

    def _count(self, file: str) -> int:
        """A file that cannot be read counts as one image, which will get a warning."""
        if file in self._dicom:
            with contextlib.suppress(BadPicture), self._tree.open_file(file) as stream:
                count = _dicom_files.count_frames(_dicom_files.read_header(stream, f"{self.location}/{file}"))
                return count if count <= _MOST_FRAMES else 1
        return 1


def _is_annotation(suffix: str) -> bool:
    return suffix[1:].isalpha() and suffix not in (".ima", ".img", ".dic")


def _name_of_frame(files: Sequence[str], counts: Sequence[int], file: int, frame: int) -> str:
    return files[file] if counts[file] == 1 else f"{files[file]}#{frame}"
