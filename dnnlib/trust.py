"""Whether the user has allowed code that comes from model files to run."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

VARIABLE = "STYLEGAN_TRUST_CODE"
ADVICE = "If you trust whoever made the file, --trust-code runs its code."

_override: ContextVar[bool | None] = ContextVar("trust", default=None)


def is_trusted() -> bool:
    return os.environ.get(VARIABLE) == "1" if (trusted := _override.get()) is None else trusted


@contextlib.contextmanager
def trusting(trusted: bool | None) -> Iterator[None]:
    """Inside the block this answer holds. With `None`, the environment's does."""
    token = _override.set(_override.get() if trusted is None else trusted)
    try:
        yield
    finally:
        _override.reset(token)
