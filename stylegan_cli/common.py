"""What the commands share: how they fail and report, and the types of their flags."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from dnnlib._messages import routed
from dnnlib.errors import UserError
from dnnlib.notices import table
from stylegan._protocol import Generator
from stylegan._shapes import as_size
from stylegan.choices import DIRECTION_METHODS
from stylegan_cli._process import running_as_command

HELP: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 120}

MAX_SEED = 2**32 - 1


class Command(click.Command):
    """Reports a user's mistake, or the file system's refusal, as one message and no traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            # Older releases of click drop the reason that one of our parsers gave.
            if error.param and isinstance(error.param.type, click.types.FuncParamType) and error.__context__:
                raise click.BadParameter(str(error.__context__), ctx, error.param) from error
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with running_as_command(), routed(prints=True):
                return super().invoke(ctx)
        except UserError as error:
            # PyTorch passes on a loader process's error with that process's traceback as its text.
            message = re.split(r"^dnnlib\.errors\.\w+: ", str(error), flags=re.MULTILINE)[-1]
            if error.exit_code != 1:  # No mistake, so no "Error:".
                click.echo(message, err=True)
                ctx.exit(error.exit_code)
            raise click.ClickException(message.strip()) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(
                f"Cannot use {error.filename}: {error.strerror}. Check the path, its permissions and the free space."
            ) from error


@contextlib.contextmanager
def environment(variable: str, value: str) -> Iterator[None]:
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
    """Shown only on a terminal."""
    from tqdm import tqdm

    return tqdm(items, total=count, unit=unit, leave=False, disable=None)


def make_outdir(outdir: Path) -> None:
    try:
        outdir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {outdir}: {error.strerror}. Choose another --outdir.") from error


def refuse_overwriting(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    for source, result in itertools.product(map(parse_path, inputs), outputs):
        if os.path.exists(source) and result.exists() and result.samefile(source):  # noqa: PTH110
            raise UserError(f"{source} would be overwritten by the result. Write that somewhere else.")


def known_class(G: Generator, class_idx: str | None) -> str | None:
    if class_idx is not None and G.c_dim == 0:
        warn("--class is ignored: this network has no classes.")
        return None
    return class_idx


def parse_path(s: str | Path) -> Path:
    """Shells leave the `~` in `--outdir=~/out`."""
    return Path(s).expanduser()


def parse_size(s: str | tuple[int, int]) -> tuple[int, int]:
    """`'4x2'` or `'4,2'` as `(4, 2)`, and `'4'` as `(4, 4)`."""
    try:
        return as_size(s)
    except UserError:
        raise ValueError(f"{s!r} is not a size. Try 256 or 256x256.") from None


def parse_range(s: str | list[int]) -> list[int]:
    """`'0,1,4-6'` as `[0, 1, 4, 5, 6]`."""
    if isinstance(s, list):
        return s
    numbers: list[int] = []
    for part in s.split(","):
        match = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_SEED:
            raise ValueError(f"{part!r} is neither a number from 0 to {MAX_SEED} nor a rising range. Try 0,1,4-6.")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return numbers


def parse_number(s: str | float) -> float:
    if not math.isfinite(number := float(s)):
        raise ValueError(f"{s} is not a finite number.")
    return number


class Between(click.FloatRange):
    """`FloatRange` lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def parse_edit(s: str) -> tuple[str, int, float, list[int] | None]:
    """`'pca3:-2:0-4'` as the fields of `stylegan.Edit`."""
    if not (match := re.fullmatch(rf"({'|'.join(DIRECTION_METHODS)})([0-9]+):([^:]+)(?::(.+))?", s.strip())):
        raise ValueError(f"{s!r} is not an edit. Try pca0:2, or sefa3:-1.5:0-4 for some styles only.")
    return match[1], int(match[2]), parse_number(match[3]), parse_range(match[4]) if match[4] else None


def parse_vec2(s: str | tuple[float, float]) -> tuple[float, float]:
    """`'0.1,-2'` as `(0.1, -2.0)`."""
    parts = s.split(",") if isinstance(s, str) else s
    if len(parts) != 2:
        raise ValueError(f"{s!r} is not two numbers. Try 0.25,0.")
    return parse_number(parts[0]), parse_number(parts[1])
