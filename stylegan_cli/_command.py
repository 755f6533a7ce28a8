"""The base class of all commands, which decides how they parse flags and how they fail."""

import errno
import re
from typing import Any

import click

from dnnlib._messages import routed
from dnnlib.errors import UserError, first_line
from stylegan_cli._help import TopicCommand
from stylegan_cli._path_flags import treat_as_path
from stylegan_cli._process import running_as_command
from stylegan_cli._spelling import respelt


class Command(TopicCommand):
    """A command that reports a user's mistake, a file system error or a lack of memory in one message.

    It also reads all paths in the same way, and accepts the spellings that other projects use for the flags.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for param in self.params:
            treat_as_path(param)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))  # click empties the list that it is given.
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
            if error.exit_code != 1:  # An interruption is not a mistake, so it gets no "Error:" prefix.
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
