"""Reads the examples in a page of the manual and runs them as a reader would, but shortened where they take long."""

import functools
import importlib.util
import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import click
from helpers import ROOT, python, succeed

import stylegan
from stylegan.tools.projection import Schedule
from stylegan_cli.main import main

SCRIPTS = {"train.py": "train", "generate.py": "generate", "gen_images.py": "generate"}
# These create environments, which tests/test_install.py does in its own way.
INSTALLERS = "python3", "pip", "conda", "docker"
# These need a GPU or a fork, or serve until they are stopped. Only their flags are checked here.
NOT_RUN = ["doctor", "--gpu"], ["run"], ["explore"]

BRIEF_TRAINING = {"kimg": 0.008, "batch": 4, "batch_gpu": 4, "gpus": 1, "device": "cpu", "metric_samples": 10}
SMALL_NETWORKS = {"resolution": 16, "cbase": 128, "cmax": 4}
# When a flag is given twice, the last value counts.
BRIEF_FLAGS = {
    "metrics": ["--metric-samples=10"],
    "video": ["--w-frames=2"],
    "project": ["--num-steps=2", "--loss=resnet18"],
}
SMALLER_VALUES = {"--tune-steps": "1", "--count": "12"}


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"))


def command_lines(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words for words in lines if words]


def our_arguments(words):
    """The arguments for `stylegan`, if the line calls it or one of the scripts that stand for it."""
    if words[0] == "python" and words[1] in SCRIPTS:
        assert (ROOT / words[1]).exists()
        return [SCRIPTS[words[1]], *words[2:]]
    return words[1:] if words[0] == "stylegan" else None


def check_flags(arguments):
    """Raises if a command or a flag does not exist."""
    command = main
    while isinstance(command, click.Group) and not arguments[0].startswith("-"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_parser(click.Context(command, **command.context_settings)).parse_args(list(arguments))


def follow(page, monkeypatch):
    """Runs the page's blocks in order, in the working directory, and returns how many there were."""
    names, count = {"__name__": "manual"}, 0
    for language, text in blocks(page):
        if file := re.match(r"# (\w+\.(?:toml|py))\n", text):
            Path(file[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            with monkeypatch.context() as patch:
                _shorten_functions(patch)
                exec(compile(text.replace("page.block_thread()", "pass"), page.name, "exec"), names)
        elif language == "sh":
            for words in command_lines(text):
                _run(words)
        else:
            continue
        count += 1
    return count


def _run(words):
    if (arguments := our_arguments(words)) is not None:
        _run_ours(arguments)
    elif words[0] == "make":  # Its targets would run these tests again.
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[:2] == ["python", "-m"]:  # Benchmarks take minutes, or a GPU.
        assert importlib.util.find_spec(words[2])
    elif words[0] == "python":
        python(*words[1:], cwd=Path.cwd())
    else:
        assert words[0] in INSTALLERS, f"this test does not know how to run {words[0]}"


def _run_ours(arguments):
    if any(arguments[: len(start)] == start for start in NOT_RUN):
        check_flags(arguments)
    elif arguments[0] == "train" and "--help" not in arguments:
        succeed(*arguments, "--dry-run")
        succeed(*arguments, *_brief_training_flags(arguments))
    else:
        flags = [argument.partition("=")[0] for argument in arguments]
        smaller = [f"{flag}={value}" for flag, value in SMALLER_VALUES.items() if flag in flags]
        succeed(*arguments, *BRIEF_FLAGS.get(arguments[0], ()), *smaller)


def _brief_training_flags(arguments):
    given = dict(argument[2:].split("=", 1) for argument in arguments if "=" in argument)
    config = tomllib.loads(Path(given["config"]).read_text(encoding="utf-8")) if "config" in given else {}
    Path("brief.json").write_text(json.dumps(config | {"grid": 2, "showcase": False}))
    settings = _brief_settings(config | given)
    return ["--config=brief.json", *(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())]


def _brief_settings(given):
    return BRIEF_TRAINING | ({} if "resume" in given else SMALL_NETWORKS) | {"metrics": given.get("metrics", "none")}


def _shorten_functions(monkeypatch):
    def train(*data, train=stylegan.train, **given):
        return train(*data, **given | _brief_settings(given), grid=2, showcase=False)

    monkeypatch.setitem(vars(stylegan), "train", train)
    for name, keywords in {
        "evaluate": {"samples": 10},
        "project": {"schedule": Schedule(num_steps=2)},
        "tune": {"steps": 1},
        "interpolate": {"w_frames": 2},
    }.items():
        monkeypatch.setitem(vars(stylegan), name, functools.partial(getattr(stylegan, name), **keywords))
