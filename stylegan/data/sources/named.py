"""torchvision's datasets, as `torchvision:CIFAR10` or, with a split, `torchvision:EMNIST:letters`."""

import contextlib
import difflib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dnnlib.errors import InputError, UserError
from dnnlib.files import exclusive, make_cache_dir_path
from stylegan.data import labels
from stylegan.data.errors import BadPicture, NotFetched
from stylegan.data.handles import Reopening
from stylegan.data.sources.base import Numbered, Source
from stylegan.data.sources.classics import pad_to_power_of_two

PREFIX = "torchvision:"


class Named(Source):
    """A torchvision dataset: its training split, unless another is named. torchvision downloads and verifies it."""

    def __init__(self, location: str, dry_run: bool) -> None:
        self.location, self.name = location, location.removeprefix(PREFIX).replace(":", "-")
        self._dataset = Reopening(_construct, location, dry_run)
        with contextlib.nullcontext() if dry_run else _whole_or_not_at_all():
            self.names = Numbered(len(self._dataset.get()))

    def open(self, index: int) -> Image.Image | np.ndarray:
        from torchvision.datasets import EMNIST, MNIST

        dataset = self._dataset.get()
        try:
            picture = dataset[index][0]
        except OSError as error:
            raise BadPicture(f"is damaged or cut short ({error})") from error
        if not isinstance(picture, Image.Image):
            raise InputError(f"{self.location} holds no single images. Choose another set.")
        if isinstance(dataset, EMNIST):  # It is stored column by column.
            picture = picture.transpose(Image.Transpose.TRANSPOSE)
        return pad_to_power_of_two(np.asarray(picture)) if isinstance(dataset, MNIST) else picture

    def state(self) -> object:
        return len(self.names)

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        dataset = self._dataset.get()
        listed = getattr(dataset, "targets", getattr(dataset, "labels", None))
        if listed is None or np.ndim(listed) != 1:
            values = [np.asarray(dataset[index][1]) for index in kept.tolist()]
        else:
            values = np.asarray(listed)[kept].tolist()
        return labels.from_values(values, list(getattr(dataset, "classes", ())) or None, self.location)

    def close(self) -> None:
        self._dataset.close()


@contextlib.contextmanager
def _whole_or_not_at_all() -> Iterator[None]:
    """Delete a partial download on failure, since torchvision would later mistake it for a complete one."""
    root = Path(make_cache_dir_path("torchvision"))
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A set can still be read from a cache that cannot be written to.
            stack.enter_context(exclusive(root / ".lock", "Waiting for another process to get a set from torchvision"))
        before = set(root.rglob("*"))
        try:
            yield
        except BaseException:
            for path in sorted(set(root.rglob("*")) - before, reverse=True):
                with contextlib.suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()
            raise


def _construct(location: str, dry_run: bool) -> Any:
    from torchvision import datasets

    name, _, split = location.removeprefix(PREFIX).partition(":")
    known = {key.lower(): key for key in datasets.__all__ if inspect.isclass(getattr(datasets, key))}
    if name.lower() not in known:
        similar = difflib.get_close_matches(name.lower(), known, n=1)
        raise UserError(f"torchvision has no set {name!r}. Try {PREFIX}{known[similar[0]] if similar else 'CIFAR10'}.")
    cls = getattr(datasets, known[name.lower()])
    takes = inspect.signature(cls).parameters
    offered = {"root": make_cache_dir_path("torchvision"), "download": not dry_run}
    keywords: dict[str, Any] = {key: value for key, value in offered.items() if key in takes or "kwargs" in takes}
    if split:
        keywords |= (
            {"train": split == "train"} if "split" not in takes and split in ("train", "test") else {"split": split}
        )
    try:
        return cls(**keywords)
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot open {location}: {error}. A split follows the name, as in EMNIST:letters.") from error
    except (RuntimeError, OSError, ImportError) as error:
        raise (NotFetched if dry_run else InputError)(
            f"torchvision cannot get {name}: {error}\nDownload it yourself, and give the folder or archive as --data."
        ) from error
