"""Reading paths in the same way for every flag and argument that takes one."""

import os
import re
from pathlib import Path
from typing import Any

import click

from dnnlib._paths import is_there, usual_path

_METAVARS = {"FILE", "DIR", "PATH", "FILE|FOLDER/", "DIR|URL"}
_ARGUMENTS = {"path", "sources"}
_NEVER_DOWNLOADED = {"config", "dest", "labels", "outdir", "output"}


def parse_path(s: str | Path) -> Path:
    """The type of a flag that takes a path on this machine, and no URL."""
    return Path(usual_path(os.fspath(s)))


class PathType(click.ParamType):
    """Normalises a path as users paste or type it, and then passes it on to the parameter's own type."""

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
                self.fail(f"{written} is on a Windows drive. Give a path on this machine.", param, ctx)
        return self._inner.convert(value, param, ctx)


def treat_as_path(param: click.Parameter) -> None:
    """Wrap the type of `param` in `PathType` if its parser, its metavar or its name shows that it takes a path."""
    is_local = getattr(param.type, "func", None) is parse_path
    is_path_argument = isinstance(param, click.Argument) and param.name in _ARGUMENTS
    if (is_local or is_path_argument or param.metavar in _METAVARS) and not isinstance(param.type, PathType):
        param.type = PathType(param.type, takes_urls=not is_local and param.name not in _NEVER_DOWNLOADED)
