"""What the commands share: the types of their flags, and helpers for their messages and checks."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from dnnlib.errors import UserError
from dnnlib.notices import table
from stylegan import _limits
from stylegan._notation import check_number
from stylegan._notation import count_of as count_of
from stylegan._notation import parse_edit as parse_edit
from stylegan._notation import parse_number as parse_number
from stylegan._notation import parse_range as parse_range
from stylegan._notation import parse_ranges as parse_ranges
from stylegan._protocol import Generator
from stylegan._shapes import as_size
from stylegan_cli._command import Command as Command
from stylegan_cli._command import memory_advice as memory_advice
from stylegan_cli._path_flags import parse_path as parse_path

HELP: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 120}

MAX_SEED = _limits.SEED


@contextlib.contextmanager
def environment(variable: str, value: str) -> Iterator[None]:
    """Set an environment variable inside the block."""
    before, os.environ[variable] = os.environ.get(variable), value
    try:
        yield
    finally:
        del os.environ[variable]
        os.environ.update({} if before is None else {variable: before})


def echo_table(rows: Mapping[str, object], notes: Sequence[str] = ()) -> None:
    click.echo(table(rows, notes))


def warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


def progress_bar(items: Iterable[Any] | None, count: int, unit: str = "image") -> Any:
    """A progress bar over `items`, which is only drawn on a terminal."""
    from tqdm import tqdm

    return tqdm(items, total=count, unit=unit, leave=False, disable=None)


def make_outdir(outdir: Path) -> None:
    try:
        outdir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {outdir}: {error.strerror}. Choose another --outdir.") from error


def refuse_overwriting(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Raise an error if one of the outputs is also an input."""
    for source, result in itertools.product(map(parse_path, inputs), outputs):
        if os.path.exists(source) and result.exists() and result.samefile(source):  # noqa: PTH110
            raise UserError(f"{source} would be overwritten by the result. Write that somewhere else.")


def known_class(G: Generator, class_idx: str | None) -> str | None:
    """`class_idx`, or `None` after a warning if the network has no classes."""
    if class_idx is not None and G.c_dim == 0:
        warn("--class is ignored: this network has no classes.")
        return None
    return class_idx


def effective_noise(G: Generator, noise_mode: str, noise_seed: int | None) -> dict[str, Any]:
    """The keywords for StyleGAN2's noise, after a warning for each flag that has no effect on this model."""
    from stylegan.tools._noise import has_noise

    given = ["--noise-mode"] * (noise_mode != "const") + ["--noise-seed"] * (noise_seed is not None)
    if given and not has_noise(G):
        warn(f"{' and '.join(given)} will be ignored: this network has no noise inputs. Only StyleGAN2 has them.")
        return {}
    if noise_mode == "none" and noise_seed is not None:
        warn("--noise-seed is ignored with --noise-mode=none.")
        noise_seed = None
    return {"noise_mode": noise_mode, "noise_seed": noise_seed}


def parse_size(s: str | tuple[int, int]) -> tuple[int, int]:
    """`'4x2'` or `'4,2'` as `(4, 2)`, and `'4'` as `(4, 4)`."""
    try:
        size = as_size(s)
    except UserError:
        raise ValueError(f"{s!r} is not a size. Try 256 or 256x256.") from None
    check_number(max(size), s)
    return size


class Count(click.IntRange):
    """A whole number with an upper limit, which is so high that the help does not show it."""

    def __init__(self, least: int = 1, limit: float = _limits.NUMBER) -> None:
        super().__init__(min=least)
        self.limit = limit

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = super().convert(value, param, ctx)
        try:
            check_number(number, value, self.limit)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return number


class Between(click.FloatRange):
    """A number within a range. Unlike `FloatRange`, it refuses NaN."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def parse_vec2(s: str | tuple[float, float]) -> tuple[float, float]:
    """`'0.1,-2'` as `(0.1, -2.0)`."""
    parts = s.split(",") if isinstance(s, str) else s
    if len(parts) != 2:
        raise ValueError(f"{s!r} is not two numbers. Try 0.25,0.")
    return parse_number(parts[0]), parse_number(parts[1])
