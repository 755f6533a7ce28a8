"""WebDataset: tars in which the files of a sample share a name, as `0042.jpg` and `0042.cls` do."""

import bisect
import contextlib
import functools
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from dnnlib import text
from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan.data import labels, limits
from stylegan.data.sources import tars
from stylegan.data.sources._copies import Copies, Pack, read_span
from stylegan.data.sources.base import file_state, hashed
from stylegan.data.sources.trees import Tree, Zip

_CLASS_SUFFIX = ".cls"


class _Samples(Tree):
    """Labels come from `dataset.json`, or else from the `.cls` files, or else from folders."""

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        names = [self.names[index] for index in kept]
        files = {_key(file): file for file in self.ignored if file.endswith(_CLASS_SUFFIX)}
        if self.json_file(names):
            return super().labels(kept)
        if not files or self.label_rules < 2:
            return labels.from_folders(list(map(self._inner_name, names)), self.location, self.label_rules)
        if missing := [name for name in names if _key(name) not in files]:
            raise InputError(f"In {self.location}, there is no {_CLASS_SUFFIX} file for {some_of(missing)}. Add them.")
        return labels.from_values([self._class_in(files[_key(name)]) for name in names], None, self.location)

    def _class_in(self, file: str) -> int | str:
        with self.open_file(file) as stream:
            written = text.decode(stream.read(), f"{self.location}/{file}").strip()
        if not written or (written[0] == "-" and written[1:].isdecimal()):
            raise InputError(f"{self.location}/{file} holds {written!r}, which is not a class. Classes count from 0.")
        return written

    def _inner_name(self, name: str) -> str:
        return name

    def _leave_out_companions(self) -> None:
        """Leave out `0042.depth.png` and `0042.mask.png`, which only annotate `0042.jpg`."""
        if not (keys := {_key(name) for name in self.names if _has_two_suffixes(name)}):
            return
        keys &= {_key(name) for name in self.names if not _has_two_suffixes(name)}
        if companions := {name for name in self.names if _has_two_suffixes(name) and _key(name) in keys}:
            self.names = [name for name in self.names if name not in companions]
            self.ignored = sorted([*self.ignored, *companions])
            self.notes = [f"Note: each sample gives one image, so {some_of(sorted(companions))} are left out."]


class Tar(_Samples, Zip):
    """One tar, read from a zip copy in the cache. It is treated as a WebDataset only if it has `.cls` files."""

    def __init__(self, name: str, location: str, path: Path, dry_run: bool) -> None:
        self._copies = Copies(dry_run)
        Zip.__init__(self, name, location, tars.as_zip(path, location, self._copies), origin=path)
        if any(file.endswith(_CLASS_SUFFIX) for file in self.ignored):
            self._leave_out_companions()


class Shards(_Samples):
    """Many tars, whose members are named `shard.tar/member`. `beside` is the folder that holds the tars, if any.

    An uncompressed tar is read in place, through an index. The members of a compressed one are copied into the cache.
    """

    def __init__(self, name: str, location: str, files: dict[str, Path], beside: Tree | None, dry_run: bool) -> None:
        self._copies, self._beside = Copies(dry_run), beside
        self._shards, self._paths = list(files), list(files.values())
        self._packs: list[Pack] = []
        members: list[str] = []
        spans = []
        for number, (shard, path) in enumerate(files.items()):
            where = location if len(files) == 1 else f"{location}/{shard}"
            self._packs.append(self._copies.pack(path, "shard", functools.partial(_records, path, where)))
            index = json.loads(self._packs[-1][-1])
            members += (f"{shard}/{member}" for member in index)
            spans.append(np.array([(number, *span) for span in index.values()], np.int64).reshape(-1, 3))
        order = sorted(range(len(members)), key=members.__getitem__)
        self._members, self._spans = [members[position] for position in order], np.concatenate(spans)[order]
        super().__init__(name, location, self._members)
        if beside:
            self.ignored = sorted([*self.ignored, *({*beside.names, *beside.ignored} - {*files})])
        self._leave_out_companions()

    def open_file(self, name: str) -> IO[bytes]:
        if (index := self._index_of(name)) is None:
            assert self._beside is not None
            return self._beside.open_file(name)
        shard, start, size = self._spans[index].tolist()
        limits.check_file(size, f"{self.location}/{name}")
        return io.BytesIO(self._packs[shard][start] if size < 0 else read_span(self._paths[shard], start, size))

    def state(self) -> object:
        return list(zip(self._shards, map(file_state, self._paths), strict=True))

    def picture_states(self) -> np.ndarray:
        of_shards = hashed(repr(file_state(path)) for path in self._paths)
        indices = np.fromiter(map(self._index_of, self.names), np.int64)
        return hashed(self.names) + of_shards[self._spans[indices, 0]]

    def _index_of(self, name: str) -> int | None:
        index = bisect.bisect_left(self._members, name)
        return index if self._members[index : index + 1] == [name] else None

    def _inner_name(self, name: str) -> str:
        """Remove the shard from a name. Shards are not classes, but folders around or inside them may be."""
        shard = self._shards[self._spans[self._index_of(name), 0]]
        return shard[: shard.rfind("/") + 1] + name.removeprefix(f"{shard}/")


def _records(path: Path, where: str) -> Iterator[bytes]:
    """Yield the members that have to be copied, and then an index as JSON.

    The index maps each name to its offset and size in the tar or, if it was copied, to its record number and -1.
    """
    from tqdm import tqdm

    index, copied = {}, 0
    entries = tqdm(tars.entries(path, where), path.name, unit="file", leave=False, disable=None, delay=0.5)
    with tars.refusing_damage(where):
        for name, content, span in entries:
            with content or contextlib.nullcontext():  # A finalizer that closed it could swallow a Ctrl-C.
                if span is None:
                    span, copied = (copied, -1), copied + 1
                    yield content.read() if content and tars.is_wanted(name) else b""
            index[name] = span
    yield json.dumps(index).encode()


def _key(name: str) -> str:
    """Return the key that the files of a sample share: their path up to the first dot of the file name."""
    folder, slash, last = name.rpartition("/")
    return folder + slash + last.partition(".")[0]


def _has_two_suffixes(name: str) -> bool:
    return name.rpartition("/")[2].count(".") > 1
