"""The errors that reading data can raise."""

from dnnlib.errors import InputError, first_line

DAMAGED_IN_ARCHIVE = "is damaged in the archive"


class BadPicture(Exception):
    """One image has to be skipped. The message continues the image's name, as in "is empty"."""


class NotFetched(InputError):
    """The data would have to be downloaded, and a dry run does not do that."""


def damaged_file(where: object, error: BaseException) -> InputError:
    """Return the error for an archive or other container that its parser rejected with `error`."""
    reason = first_line(error).rstrip(".:")
    return InputError(f"{where} is damaged or cut short ({reason}). Copy or download it again.")
