"""Where messages go, and whether they name command-line flags or Python keywords.

The library logs to `logging.getLogger("stylegan")`. Unless logging has been configured, Python shows the warnings and
drops the rest. Commands print every message instead.
"""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dnnlib.errors import UserError

_logger = logging.getLogger("stylegan")
# Matches a flag. It also matches the value if that is a word or a size, since Python needs quotes around those.
_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9-]*[a-z0-9]|[a-z])(?:=([A-Za-z][\w-]*|\d+x\d+)(?=[.,:;)]?(?:\s|$)))?")


class Routing(NamedTuple):
    prints: bool = False
    keywords: Mapping[str, str] = {}  # For each flag, the Python keyword that replaces it in messages.
    log_file: Path | None = None  # Gets every message that is logged, whatever its level.


_routing = Routing()


def routing() -> Routing:
    return _routing


@contextlib.contextmanager
def routed(**changes: Any) -> Iterator[None]:
    """Change fields of the `Routing` inside the block."""
    global _routing
    before, _routing = _routing, _routing._replace(**changes)
    try:
        yield
    finally:
        _routing = before


@contextlib.contextmanager
def called_from_python(keywords: Mapping[str, str], verbose: bool) -> Iterator[None]:
    """Inside the block, messages and errors name these keywords in place of the flags."""
    with routed(prints=verbose, keywords=keywords):
        try:
            yield
        except UserError as error:
            error.args = (_reworded(str(error)),)
            raise


def warn(message: str) -> None:
    """Report something that the user should know, as a warning."""
    _send(logging.WARNING, message, to_stderr=True)


def inform(message: str, to_stderr: bool = False) -> None:
    """Report the progress of the work."""
    _send(logging.INFO, message, to_stderr)


def _send(level: int, message: str, to_stderr: bool) -> None:
    message = _reworded(message)
    with _clear_of_progress_bars():
        if _routing.prints:
            stream = sys.stderr if to_stderr else sys.stdout
            print(encodable(message, stream), file=stream, flush=True)
            return
        _logger.log(level, message)
    if _routing.log_file:
        with contextlib.suppress(OSError), _routing.log_file.open("a", encoding="utf-8", errors="replace") as file:
            print(message, file=file)


def encodable(text: str, stream: object) -> str:
    """Return `text` with escapes in place of the characters that `stream` cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _clear_of_progress_bars() -> contextlib.AbstractContextManager[None]:
    if tqdm := sys.modules.get("tqdm"):  # If nobody has imported it, there is no bar.
        return tqdm.tqdm.external_write_mode(sys.__stderr__, nolock=True)
    return contextlib.nullcontext()


def _reworded(message: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if (keyword := _routing.keywords.get(match[1])) is None:
            return match[0]
        if match[2] is None:
            return keyword
        return f"{keyword}={match[2]}" if match[2] in ("True", "False", "None") else f'{keyword}="{match[2]}"'

    return _FLAG.sub(replace, message) if _routing.keywords else message
