"""Finding the targets in a folder of images, and writing the table of how well each was matched."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from dnnlib.errors import InputError
from dnnlib.files import atomic_write
from dnnlib.notices import notify
from stylegan._protocol import Generator
from stylegan._spreadsheet import BYTE_ORDER_MARK, encode_rows
from stylegan.data.sources.trees import Folder
from stylegan.tools._image_files import distinct_file_names
from stylegan.tools.projection.target import Distance, psnr, read_target


class Target(NamedTuple):
    file: str  # The image's path, relative to the folder.
    name: str  # The name of the folder for its results.


def find_targets(G: Generator, folder: Path, transform: str | None, padding: str | None) -> list[Target]:
    """List the images at any depth, sorted by path. Unreadable ones are skipped with a warning, as in training."""
    files = []
    for file in Folder(folder.name, folder).names:
        try:
            read_target(G, folder / file, transform=transform, padding=padding)
        except InputError as error:
            notify(f"Warning: {error} It is left out.")
        else:
            files.append(file)
    if not files:
        raise InputError(f"{folder} holds no image that can be read. Give an image, or a folder of images.")
    return list(map(Target, files, distinct_file_names([str(Path(file).with_suffix("")) for file in files])))


@torch.no_grad()
def errors_of(G: Generator, picture: np.ndarray, target: np.ndarray, loss: str) -> dict[str, float]:
    distance = Distance(G, target, loss)
    image = distance.image.new_tensor(picture).permute(2, 0, 1)[None] / 127.5 - 1
    return {loss: round(distance(image).item(), 5), "psnr": round(psnr(picture, target), 2)}


def write_errors(path: Path, rows: list[dict[str, object]]) -> None:
    with atomic_write(path) as file:
        file.write(BYTE_ORDER_MARK + encode_rows([rows[0], *(row.values() for row in rows)]))
