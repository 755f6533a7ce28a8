"""What the commands share: how they fail and report, and the types of their flags."""

import contextlib
import errno
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from dnnlib._messages import routed
from dnnlib._paths import usual_path
from dnnlib.errors import UserError, first_line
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
from stylegan_cli._path_flags import treat_as_path
from stylegan_cli._process import running_as_command
from stylegan_cli._spelling import respelt

HELP: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 120}

MAX_SEED = _limits.SEED


class Command(click.Command):
    """Reports a user's mistake, or a refusal of the file system or of an allocator, as one message and no traceback.

    It also reads all paths in one way, and knows the spellings that other projects give to the flags.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for param in self.params:
            treat_as_path(param, is_local=getattr(param.type, "func", None) is parse_path)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))  # It uses up the list.
        except click.NoSuchOption as error:
            return self.parse_args(ctx, respelt(ctx, args, error))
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
        except (MemoryError, RuntimeError, OSError) as error:
            if message := memory_advice(error):
                raise click.ClickException(message) from error
            if not isinstance(error, OSError) or error.filename is None:
                raise
            raise click.ClickException(
                f"Cannot use {error.filename}: {error.strerror}. Check the path, its permissions and the free space."
            ) from error


def memory_advice(error: Exception) -> str | None:
    """What to tell the user, if the error means that an allocation was refused."""
    if isinstance(error, RuntimeError):
        from stylegan.devices import is_out_of_memory

        is_refusal = is_out_of_memory(error)
    else:
        is_refusal = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    if not is_refusal:
        return None
    return (
        "Out of memory. Close other programs that use the device, or ask for less at once: a smaller batch, grid, "
        f"resolution or network. The allocator said: {first_line(error)[:300]}"
    )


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


def parse_path(s: str | Path) -> Path:
    """The type of a flag that takes a path on this machine, and no URL."""
    return Path(usual_path(os.fspath(s)))


def parse_size(s: str | tuple[int, int]) -> tuple[int, int]:
    """`'4x2'` or `'4,2'` as `(4, 2)`, and `'4'` as `(4, 4)`."""
    try:
        size = as_size(s)
    except UserError:
        raise ValueError(f"{s!r} is not a size. Try 256 or 256x256.") from None
    check_number(max(size), s)
    return size


class Count(click.IntRange):
    """A whole number with a limit that is too far from real use to show in the help."""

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
    """`FloatRange` lets NaN through."""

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
