"""The source text that our snapshots carry: the files of `plain`, joined into one module for each family.

Other projects run a record's text and take the class from it. We never run it, and build the fast classes instead.
"""

import hashlib
import re
from pathlib import Path

_HEADER = "# Written by Evergreen StyleGAN. The SHA-256 of the rest of this text is "
_FUTURE = "from __future__ import annotations\n"
_IMPORT_OF_A_NEIGHBOUR = re.compile(r"^from stylegan\.networks\.plain\.\w+ import (\([^)]*\)|.*)\n", re.MULTILINE)


def is_ours(source: str) -> bool:
    """Whether any release of this project wrote the text, and nobody has edited it since."""
    return source == _with_header(source.partition("\n")[2])


def _with_header(text: str) -> str:
    return f"{_HEADER}{hashlib.sha256(text.encode(errors='replace')).hexdigest()}\n{text}"


def _joined(*names: str) -> str:
    texts = (Path(__file__).with_name("plain").joinpath(f"{name}.py").read_text(encoding="utf-8") for name in names)
    return _with_header(_FUTURE + _IMPORT_OF_A_NEIGHBOUR.sub("", "\n\n".join(texts).replace(_FUTURE, "")))


STYLEGAN2 = _joined("_editions", "layers", "stylegan2", "discriminator")
STYLEGAN3 = _joined("_editions", "layers", "stylegan3")
AUGMENT = _joined("_augment")
