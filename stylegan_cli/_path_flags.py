"""One treatment for every flag and argument that takes a path."""

import os
import re
from typing import Any

import click

from dnnlib._paths import is_there, usual_path

_METAVARS = {"FILE", "DIR", "PATH", "FILE|FOLDER/", "DIR|URL"}
_ARGUMENTS = {"path", "sources"}
_NEVER_DOWNLOADED = {"config", "dest", "labels", "outdir", "output"}


class PathType(click.ParamType):
    """Puts the text into its usual form, and hands it to the parameter's own type."""

    name = "path"

    def __init__(self, inner: click.ParamType, takes_urls: bool) -> None:
        self._inner, self._takes_urls = inner, takes_urls

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str):
            written, value = value, usual_path(value)
            if not value:
                self.fail("The path is empty, as when a variable is not set. Write . for this folder.", param, ctx)
            if not self._takes_urls and re.match(r"[a-z0-9]+://", value):
                upload = ", or upload with stylegan export --push=OWNER/NAME" * value.startswith("hf://")
                self.fail(f"{written} is a URL. Give a path on this machine{upload}.", param, ctx)
            if os.name != "nt" and re.match(r"[A-Za-z]:/", value) and not is_there(value):
                self.fail(f"{written} is on a drive of Windows. Give a path on this machine.", param, ctx)
        return self._inner.convert(value, param, ctx)


def treat_as_path(param: click.Parameter, is_local: bool) -> None:
    """Give `param` that type if it takes a path, as its metavar says or, with `is_local`, its parser does."""
    is_named_so = isinstance(param, click.Argument) and param.name in _ARGUMENTS
    if (is_local or is_named_so or param.metavar in _METAVARS) and not isinstance(param.type, PathType):
        param.type = PathType(param.type, takes_urls=not is_local and param.name not in _NEVER_DOWNLOADED)
