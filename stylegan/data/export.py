"""Writes a dataset in the layout that NVIDIA's code reads."""

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dnnlib.errors import InputError, UserError
from dnnlib.files import staged
from dnnlib.notices import notify
from stylegan._attributes import is_raw
from stylegan._shapes import Size, check_size
from stylegan._window import Window
from stylegan.data import _framing
from stylegan.data._label_files import Labelling, read_labels
from stylegan.data.labels import FILE_NAME, Labels, Unlabelled
from stylegan.data.preparation import Findings, Workshop, decode_all
from stylegan.data.report import Report
from stylegan.data.sources import open_source
from stylegan.data.sources.base import Source
from stylegan.data.survey import is_trainable


def export_dataset(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    size: Size | None = None,
    transform: str | None = None,
    channels: int | None = None,
    resize_filter: str = "lanczos",
    max_images: int | None = None,
    use_labels: bool = True,
    labels: str | None = None,
    label_columns: Sequence[str] | None = None,
    window: str | Window | None = None,
    padding: str | None = None,
    dedupe: bool = False,
    fps: float | None = None,
) -> Report:
    """Write `source` as 8-bit PNG files and a `dataset.json`. The result appears whole or not at all.

    Args:
        source: Anything that `--data` accepts.
        dest: A `.zip` file, or a new or empty folder.
        size: The width and height of the result. By default, a square that suits the images.
        transform: How images are brought to that size. The default is `"stretch"` if `size` is given, as in NVIDIA's
            tool, and `"center-crop"` otherwise.
        channels: 1 for grey, 3 for RGB or 4 for RGBA. By default it follows from the images.
        resize_filter: The name of one of Pillow's resampling filters.
        max_images: Write at most this many images.
        use_labels: Whether to write the labels.
        labels: As in `ImageFolderDataset`.
        label_columns: As in `ImageFolderDataset`.
        window: As in `ImageFolderDataset`.
        padding: As in `ImageFolderDataset`.
        dedupe: As in `ImageFolderDataset`.
        fps: As in `ImageFolderDataset`.

    Returns:
        A report of what was found and converted.
    """
    if not use_labels and (labels or label_columns):
        raise UserError("--no-labels leaves out the labels that --labels and --label-columns ask for. Give only one.")
    _check_size(size, transform)
    with contextlib.closing(open_source(source, fps=fps)) as pictures, _writer(Path(dest), pictures) as write:
        survey = (workshop := Workshop(pictures)).survey()
        side = survey.sensible_side()
        transform = transform or ("stretch" if size else "center-crop")
        value_window = workshop.window(survey, window)
        recipe = survey.recipe(
            size or (side, side), transform, channels, resize_filter, window=value_window, padding=padding
        )
        left_out = workshop.near_duplicates(survey, recipe) if dedupe else {}
        order = [index for index in pictures.export_order() if index not in left_out][:max_images]
        numbers = np.zeros(len(pictures.names), np.int64)
        numbers[order] = np.arange(len(order))  # Skipped images keep their numbers.

        findings, kept = Findings(), []
        for index, pixels in decode_all(pictures, recipe, order, findings):
            write(_member_name(numbers[index]), _png(pixels))
            kept.append(index)
        found = _labels(pictures, np.array(kept), Labelling(labels, label_columns)) if use_labels else None
        framing = _framing.of_recipe(recipe, survey) or _framing.recorded_in(pictures)
        contents = ({_framing.KEY: framing} if framing else {}) | _label_file(found, numbers[kept])
        write(FILE_NAME, json.dumps(contents).encode())
    found = found and found._replace(unused=())
    return Report(pictures, survey, recipe, findings, found, None, size is None, left_out, dedupe, use_labels)


def _label_file(labels: Labels | None, numbers: np.ndarray) -> dict[str, object]:
    if not labels:
        return {"labels": None}
    contents: dict[str, object] = {"labels": list(zip(map(_member_name, numbers), labels.values.tolist(), strict=True))}
    contents |= {"class_names": labels.class_names} if labels.class_names else {}
    return contents | ({"attributes": labels.attributes} if labels.attributes and not is_raw(labels.attributes) else {})


def _check_size(size: Size | None, transform: str | None) -> None:
    if transform == "center-crop-wide":
        if size is None or not is_trainable((size[0], size[0])) or size[1] > size[0]:
            raise UserError("center-crop-wide needs a power of two and a lower height, such as --resolution=512x384.")
    elif size:
        check_size(size)


def _labels(source: Source, kept: np.ndarray, requested: Labelling) -> Labels | None:
    try:
        return read_labels(source, kept, requested)
    except Unlabelled as error:
        if requested.table or requested.columns:
            raise
        notify(f"Note: no labels are written. {error}")
        return None
    except InputError as error:
        raise InputError(f"{error} Or leave all labels out with --no-labels.") from error


def _member_name(number: int) -> str:
    return f"{number // 1000:05d}/img{number:08d}.png"


def _png(pixels: np.ndarray) -> bytes:
    """Encode a PNG without compression, because training decodes each image many times."""
    buffer = io.BytesIO()
    Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


@contextlib.contextmanager
def _writer(dest: Path, source: Source) -> Iterator[Callable[[str, bytes], object]]:
    dest, is_zip = dest.expanduser().resolve(), dest.suffix.lower() == ".zip"
    if dest == Path(source.location).resolve():
        raise UserError(f"--dest={dest} is the source itself. Choose another name.")
    if dest.exists() and (dest.is_dir() if is_zip else not dest.is_dir() or any(dest.iterdir())):
        raise UserError(f"{dest} is in the way. Give --dest a new or empty folder, or a name that ends in .zip.")
    dest.parent.mkdir(parents=True, exist_ok=True)
    with staged(dest) as partial:
        if is_zip:
            with zipfile.ZipFile(partial, "w") as archive:
                yield archive.writestr
            return

        def write(name: str, data: bytes) -> None:
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(data)

        yield write
        if dest.exists():
            dest.rmdir()  # Windows cannot rename over it.
