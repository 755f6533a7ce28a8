"""Writing a synthetic dataset, with a folder for each class and a manifest from which the work can be resumed."""

import csv
import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dnnlib import text
from dnnlib.errors import InputError, UserError
from dnnlib.files import append, atomic_write, exclusive
from stylegan import _limits
from stylegan._protocol import Generator
from stylegan._spreadsheet import BYTE_ORDER_MARK, encode_rows
from stylegan.tools import sampling
from stylegan.tools._class_mix import ClassMix, ImageLabel, Mix
from stylegan.tools._image_files import ImageWriter, distinct_file_names

MANIFEST, SETTINGS = "manifest.csv", "generation.json"


def generate_set(
    G: Generator,
    outdir: str | os.PathLike[str],
    count: int,
    *,
    class_mix: Mix | None = None,
    first_seed: int = 0,
    format: str = "png",
    truncation_psi: float = 1,
    noise_mode: str = "const",
    noise_seed: int | None = None,
    translate: Sequence[float] = (0, 0),
    rotate: float = 0,
    offset: Tensor | None = None,
    batch: int | None = None,
    model_name: str | None = None,
    progress: Callable[[int], object] = lambda done: None,
) -> int:
    """Write a dataset of generated images, with a folder for each class and a `manifest.csv`.

    Only one batch is in memory at a time. Repeating the call resumes a set that was interrupted, and a higher `count`
    extends it.

    Args:
        G: The generator.
        outdir: The folder of the set.
        count: The total number of images in the set.
        class_mix: Weights by label, such as `{"cat": 3, "dog": 1}` or `"sex=f:3,sex=m:1"`. By default all classes are
            equally frequent. Attributes that a label leaves out vary as they did in the training data.
        first_seed: The seed of the first image. The other images have the seeds after it.
        format: `png`, `jpg` or `webp`, or `png16` or `npy` for the units of the training data.
        truncation_psi: Values below 1 move images towards the average image, which trades variety for quality.
        noise_mode: StyleGAN2's noise: `const`, `random` or `none`. `random` gives each image its own, reproducibly.
        noise_seed: A seed for StyleGAN2's noise, as for `generate`.
        translate: How far to move the images right and down, in image widths. This needs StyleGAN3.
        rotate: How far to rotate them anticlockwise, in degrees. This needs StyleGAN3.
        offset: A tensor `[num_ws, w_dim]` to add to every point of W. `edit_offset` makes one.
        batch: How many images to make at once. The default depends on their size and on the device.
        model_name: The name to record in the images.
        progress: Called with the number of images in the set, at the start and after each batch.

    Returns:
        The number of images that this call has added.

    Raises:
        dnnlib.errors.UserError: The folder holds other files, or a set that was made with other settings.
    """
    if count < 1 or not 0 <= first_seed <= _limits.SEED + 1 - count:
        raise UserError(
            f"A set needs one image or more, with seeds from 0 to {_limits.SEED}. Change its size or start."
        )
    folder, mix, writer = Path(outdir).expanduser(), ClassMix(G, class_mix), ImageWriter(G, format)
    sampling._check_batch(G, size := min(batch or sampling.batch_size(G), count))
    if noise_mode == "random" and noise_seed is None:
        noise_seed = 0
    render = sampling._Renderer(G, offset, noise_mode, translate, rotate, writer.data_units, noise_seed)
    settings = {
        "model": _digest(list(G.state_dict().values())),
        "class mix": mix.weights,
        "first seed": first_seed,
        "format": format,
        "truncation": truncation_psi,
        "noise": [noise_mode, noise_seed],
        "motion": [*translate, rotate],
        "edit": None if offset is None else _fingerprint(offset),
    }
    subfolders = dict(zip(mix.groups(), distinct_file_names(mix.groups()), strict=True))
    with exclusive(folder / ".lock", f"Waiting for another process that is writing to {folder}."):
        _check_or_save_settings(folder, settings)
        done = _next_seed(folder / MANIFEST, ["file", "seed", *mix.headings], first_seed) - first_seed
        progress(min(done, count))
        plan = itertools.islice(zip(itertools.count(first_seed), mix.order(), strict=False), done, count)
        labelled_seeds = ((seed, mix.label_for(number, seed)) for seed, number in plan)
        while part := dict(itertools.islice(labelled_seeds, size)):
            rows, images = [], render(list(part), _map_batch(G, part, truncation_psi))
            for (seed, chosen), image in zip(part.items(), images, strict=True):
                subfolder = "" if chosen.group is None else subfolders[chosen.group]
                name = Path(subfolder, f"seed{seed:07d}{writer.suffix}")
                (folder / name).parent.mkdir(exist_ok=True)
                record = {
                    "Model": model_name,
                    "Seed": seed,
                    "Class": _class_argument(chosen),
                    "Truncation": truncation_psi,
                }
                writer.save(image, folder / name, record)
                rows.append([name.as_posix(), seed, *chosen.columns.values()])
            append(folder / MANIFEST, encode_rows(rows))  # Written last, so that every row has its file.
            progress(max(part) + 1 - first_seed)
    return max(count - done, 0)


@torch.no_grad()
def _map_batch(G: Generator, labels: dict[int, ImageLabel], truncation_psi: float) -> Tensor:
    """Return the points of W for seeds that each have their own label."""
    device = next(G.parameters()).device
    z, c = sampling.latents(labels, G.z_dim), torch.cat([sampling.label(G, one.label) for one in labels.values()])
    return G.mapping(z.to(device), c.to(device), truncation_psi=truncation_psi)


def _class_argument(chosen: ImageLabel) -> str | None:
    """Return the label as `--class` takes it."""
    if isinstance(chosen.label, dict):
        return ",".join(f"{name}={value}" for name, value in chosen.label.items())
    return ",".join(map(str, chosen.columns.values())) or None


def _digest(tensors: list[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _fingerprint(offset: Tensor) -> list[float]:
    """Project the offset onto a few fixed directions. A hash would differ between devices, which round differently."""
    return (sampling.latents(range(8), offset.numel()) @ offset.detach().float().cpu().flatten()).tolist()


def _is_same(name: str, earlier: Any, now: Any) -> bool:
    if name == "edit" and isinstance(earlier, list) and now is not None and len(earlier) == len(now):
        return math.dist(earlier, now) <= 0.01 * math.hypot(*now)
    return earlier == now


def _check_or_save_settings(folder: Path, settings: dict[str, Any]) -> None:
    """Save the settings of a new set. For an existing set, raise `UserError` if they have changed."""
    path, settings = folder / SETTINGS, json.loads(json.dumps(settings))
    if path.exists():
        earlier = stored if isinstance(stored := text.read_json(path), dict) else {}
        if changed := [name for name, value in settings.items() if not _is_same(name, earlier.get(name), value)]:
            raise UserError(
                f"{folder} holds a set that was made with another {' and '.join(changed)}. To resume it, use the "
                f"settings in {path}. For a new set, choose another folder."
            )
    elif any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UserError(f"{folder} already holds other files. Choose a new or empty folder for the set.")
    else:
        with atomic_write(path) as file:
            file.write(json.dumps(settings, indent=2).encode())


def _next_seed(manifest: Path, headings: list[str], first_seed: int) -> int:
    """Return the seed after the highest in the manifest, so that images which the user has deleted stay deleted."""
    header = encode_rows([headings])
    if not manifest.exists():
        with atomic_write(manifest) as file:
            file.write(BYTE_ORDER_MARK + header)
    try:
        with manifest.open(encoding="utf-8-sig", newline="") as lines:
            rows = filter(any, csv.reader(lines))
            if next(rows, None) != next(csv.reader([header.decode()])):
                raise ValueError(f"its first line is no longer {header.decode().strip()}")
            highest = max((int(seed) for _, seed, *_ in rows), default=first_seed - 1)
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"Cannot resume from {manifest}: {error}. Save it as CSV UTF-8 with its own columns, or move it away to "
            "make the whole set again."
        ) from error
    with manifest.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() not in b"\r\n":  # Editors may drop the last line break.
            append(manifest, b"\r\n")
    return max(highest + 1, first_seed)
