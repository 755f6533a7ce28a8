"""The one kind of failure that commands report without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the cause and the way out."""

    exit_code = 1


class InputError(UserError, OSError):
    """A dataset, model file or download that cannot be read."""


def first_line(error: BaseException) -> str:
    """Of its message, or its type if it has none."""
    return str(error).partition("\n")[0] or type(error).__name__
