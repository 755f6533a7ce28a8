"""The errors that commands report as a message, without a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""

    exit_code = 1


class InputError(UserError, OSError):
    """A dataset, model file or download that cannot be read."""


def first_line(error: BaseException) -> str:
    """Return the first line of the error's message, or the name of its type if the message is empty."""
    return str(error).partition("\n")[0] or type(error).__name__
