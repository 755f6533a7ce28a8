"""Commands to suggest, written in the form that this user can type.

The form follows from how this process was started: as `stylegan`, as `python -m stylegan_cli`, or as one of the
scripts of a checkout. An installed package has no scripts, and a checkout may have no `stylegan` on the path.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from dnnlib._messages import routing
from dnnlib._shell import flag, quoted

_ROOT = Path(__file__).resolve().parents[1]

SCRIPTS = {
    "train": "train.py",
    "generate": "generate.py",
    "video": "gen_video.py",
    "mix": "style_mixing.py",
    "project": "projector.py",
    "dataset": "dataset_tool.py",
    "metrics": "calc_metrics.py",
    "spectra": "avg_spectra.py",
    "explore": "visualizer.py",
    "convert": "legacy.py",
}
"""The script of a checkout for each command that has one."""


def command(name: str) -> str:
    """The words that start the command `stylegan NAME`, quoted for a shell."""
    started = Path(sys.argv[0] if sys.argv else "")
    if started.stem == "stylegan":
        return f"{_program(started, 'stylegan')} {name}"
    python = _program(Path(sys.executable), "python", "python3")
    is_script = started.suffix == ".py" and started.resolve().parent == _ROOT
    if is_script and name in SCRIPTS:
        return f"{python} {quoted(_short_path(_ROOT / SCRIPTS[name]))}"
    is_module = started.parts[-2:] == ("stylegan_cli", "__main__.py")
    return f"{python} -m stylegan_cli {name}" if is_script or is_module else f"stylegan {name}"


def in_users_form(line: str) -> str:
    """Rewrite the start of a line that begins with `stylegan NAME` or with `python SCRIPT`. Other lines stay."""
    names = {f"python {script}": name for name, script in SCRIPTS.items()}
    if match := re.match(r"( *)(stylegan (\w+)|python \w+\.py)(?= |$)", line):
        indent, start, name = match.groups()
        if name := name or names.get(start):
            return indent + command(name) + line[match.end() :]
    return line


def resume_command(run: os.PathLike[str]) -> str:
    """What resumes a run: a shell command, or a call for someone who is training from Python."""
    argument = flag("resume", os.fspath(run))
    return f"stylegan.train({argument})" if routing().keywords else f"{command('train')} {argument}"


def _program(path: Path, *names: str) -> str:
    """The first of `names` that the shell would find in the program's own folder, or else the program's path.

    Links are not resolved, because a virtual environment's Python is a link to one that lacks its packages.
    """
    for name in names:
        if (found := shutil.which(name)) and Path(found).absolute().parent == path.absolute().parent:
            return name
    short = _short_path(path.absolute())
    return quoted(short if len(short.parts) > 1 else f".{os.sep}{short}")


def _short_path(path: Path) -> Path:
    """An absolute path, made relative if it lies inside the working directory."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
