"""Whether the user has allowed code that comes from model files to run."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

VARIABLE = "STYLEGAN_TRUST_CODE"
ADVICE = "If you trust whoever made the file, --trust-code runs its code."

_override: ContextVar[bool | None] = ContextVar("trust", default=None)


def is_trusted() -> bool:
    """Whether code from model files may run. `trusting` decides, or else `STYLEGAN_TRUST_CODE=1`."""
    return os.environ.get(VARIABLE) == "1" if (trusted := _override.get()) is None else trusted


@contextlib.contextmanager
def trusting(trusted: bool | None) -> Iterator[None]:
    """Make `is_trusted` return `trusted` inside the block. `None` leaves the current setting in place."""
    token = _override.set(_override.get() if trusted is None else trusted)
    try:
        yield
    finally:
        _override.reset(token)
