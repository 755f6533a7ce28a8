"""The fingerprint of a dataset, by which a run recognises its data after a move, and can say what has changed."""

import dataclasses
import zlib
from collections import Counter
from pathlib import Path
from typing import Self

import numpy as np

from dnnlib.errors import InputError, UserError
from dnnlib.files import atomic_write
from dnnlib.notices import some_of
from stylegan.data.dataset import Dataset
from stylegan.data.image_folder import ImageFolderDataset


@dataclasses.dataclass(frozen=True, eq=False)
class Fingerprint:
    """An image is recognised by a hash of its file or of its pixels, since decoders and tags can each change."""

    hashes: np.ndarray  # uint64 [pictures, 2].
    labels: np.ndarray  # int64 [pictures]: the class, a checksum of the vector, or 0.
    class_names: list[str]

    @classmethod
    def of(cls, dataset: Dataset) -> Self | None:
        """The fingerprint of `dataset`, or `None` if a dry run has not read every image."""
        if not isinstance(dataset, ImageFolderDataset) or not dataset.findings.hashes:
            return None
        labels = dataset._labels
        if not dataset.has_onehot_labels:
            labels = np.array([zlib.crc32(vector.tobytes()) for vector in labels], np.int64)
        return cls(np.frombuffer(dataset.findings.hashes, "<u8").reshape(-1, 2), labels, dataset.class_names or [])

    @classmethod
    def load(cls, path: Path) -> Self | None:
        if not path.exists():
            return None
        try:
            with np.load(path) as file:
                return cls(file["hashes"], file["labels"], file["class_names"].tolist())
        except Exception as error:  # A damaged archive can fail in any way.
            raise InputError(
                f"{path} is damaged. Delete it, and the run will recognise its data by its path."
            ) from error

    def save(self, path: Path) -> None:
        with atomic_write(path, durable=True) as file:
            np.savez(file, hashes=self.hashes, labels=self.labels, class_names=np.array(self.class_names, str))

    def places_in(self, other: "Fingerprint") -> np.ndarray:
        """The index of each image in `other`, or -1. Among duplicates, the same index is preferred."""
        places = np.full(len(self.hashes), -1)
        for own, theirs in zip(self.hashes.T, other.hashes.T, strict=True):
            order = theirs.argsort()
            nearest = order[np.searchsorted(theirs, own, sorter=order).clip(max=len(order) - 1)]
            places = np.where(theirs[nearest] == own, nearest, places)
        both = min(len(self.hashes), len(other.hashes))
        unmoved = np.flatnonzero((self.hashes[:both] == other.hashes[:both]).any(1))
        places[unmoved] = unmoved
        return places

    def share_in(self, other: "Fingerprint") -> float:
        """The fraction of images that the two have in common. It is 1 only if both have the same images."""
        found = (int((one.places_in(two) >= 0).sum()) for one, two in ((self, other), (other, self)))
        return min(found) / max(len(self.hashes), len(other.hashes))

    def changes_since(self, before: "Fingerprint") -> list[str]:
        """Phrases that describe how the images and labels have changed. Both must number the classes alike."""
        places = self.places_in(before)
        counts = {"added": int((places < 0).sum()), "removed": int((before.places_in(self) < 0).sum())}
        if not any(counts.values()) and (more := len(places) - len(before.hashes)):
            counts["added" if more > 0 else "removed"] = abs(more)  # Only duplicates were added or removed.
        counts["labelled differently"] = self._count_relabelled(before, places)
        changes = [f"{n:,} image{' was' if n == 1 else 's were'} {what}" for what, n in counts.items() if n]
        is_reordered = (places != np.arange(len(places))).any()
        return changes or ["the images come in another order"] * bool(is_reordered)

    def groups_differently_from(self, other: "Fingerprint") -> bool:
        """Whether the labels of the same images differ by more than their numbering."""
        if not self._count_relabelled(other, places := self.places_in(other)):
            return False
        pairs = set(zip(self.labels.tolist(), other.labels[places].tolist(), strict=True))
        return not (self.class_names and len(pairs) == len(self.class_names) == len(other.class_names))

    def _count_relabelled(self, before: "Fingerprint", places: np.ndarray) -> int:
        """How many images have a label that they did not have before. Duplicates may have had several."""
        pairs = set(zip(before.hashes[:, 1].tolist(), before.labels.tolist(), strict=True))
        known = places >= 0
        now = zip(before.hashes[places[known], 1].tolist(), self.labels[known].tolist(), strict=True)
        return sum(pair not in pairs for pair in now)


def class_order(
    old_names: list[str], before: Fingerprint | None, now: Fingerprint | None, names: list[str]
) -> list[str]:
    """Order `names` by the run's class numbers. A renamed class is recognised by its images."""
    renamed: dict[str, str] = {}
    gone, new = [name for name in old_names if name not in names], [name for name in names if name not in old_names]
    if gone and before and now:
        places = now.places_in(before)
        votes = Counter(zip(before.labels[places[places >= 0]].tolist(), now.labels[places >= 0].tolist(), strict=True))
        for (old, present), _ in votes.most_common():
            if old_names[old] in gone and names[present] in new:
                renamed[old_names[old]] = names[present]
                gone.remove(old_names[old])
                new.remove(names[present])
    if len(gone) != len(new) or len(gone) > 1:
        differences = [f"{verb} {some_of(some)}" for verb, some in (("lacks", gone), ("also has", new)) if some]
        raise UserError(
            f"The data has {len(names)} classes, and the run was trained on {len(old_names)}: the data "
            f"{' and '.join(differences)}. Give it the run's classes again."
        )
    renamed |= dict(zip(gone, new, strict=True))
    return [renamed.get(name, name) for name in old_names]
