"""What reading data can run into, short of a refusal."""

from dnnlib.errors import InputError

DAMAGED_IN_ARCHIVE = "is damaged in the archive"


class BadPicture(Exception):
    """One picture has to be left out. The message is the reason, to follow the picture's name."""


class NotFetched(InputError):
    """The data would have to be downloaded, and a dry run does not do that."""
