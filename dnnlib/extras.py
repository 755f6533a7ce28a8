"""Checks for the optional packages that only some commands need."""

import importlib.util

from dnnlib.errors import UserError


def require(purpose: str, *packages: str) -> None:
    """Raise `UserError` with the command that installs those of `packages` that are missing."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise UserError(f"{purpose} needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}")
