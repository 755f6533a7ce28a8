"""A MkDocs hook that writes the reference pages from the code, in place of a line such as `<!-- generated: api -->`."""

import dataclasses
import html
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import stylegan
import training.losses
from stylegan_cli.main import main
from training.config.presets import preset_names
from training.config.settings import RULES, Settings

ROOT = Path(__file__).parents[2]


def on_page_markdown(markdown: str, **_: Any) -> str:
    writers = {"commands": commands, "keys": keys, "presets": presets, "api": api}
    return re.sub(r"(?m)^<!-- generated: (\w+) -->$", lambda match: "\n\n".join(writers[match[1]]()), markdown)


def _text(help_text: str) -> str:
    """Help is plain text, so Markdown must not interpret it. Only flags and quoted code are set as code."""
    parts = re.split(r"(`[^`]+`|(?<![\w-])--[a-zA-Z][\w-]*(?:=[\w+-]+)?)", " ".join(help_text.split()))
    return "".join(_name(part.strip("`")) if index % 2 else _escaped(part) for index, part in enumerate(parts))


def _escaped(text: str) -> str:
    return re.sub(r"[\\*_|\[\]]", lambda match: f"&#{ord(match[0])};", html.escape(text, quote=False))


def _name(text: str) -> str:
    return f'<code class="name">{_escaped(text)}</code>'


def _option(usage: str) -> str:
    """The flag's names are set as code. What stands for its value may wrap, since a list of choices is long."""
    words = usage.replace("|", " | ").split()
    return " ".join(_name(word.rstrip(",")) if word.startswith("-") else _escaped(word) for word in words)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


class _MarkdownFormatter(click.HelpFormatter):
    """Collects what a command's `--help` prints as blocks of Markdown, so that the two cannot differ."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.level = level
        self.heading = ""
        self.blocks: list[str] = []

    def write_usage(self, prog: str, args: str = "", prefix: str | None = None) -> None:
        self.blocks.append(f"```text\n{prog} {args}\n```")

    def write_heading(self, heading: str) -> None:
        self.heading = heading  # It is written with its options, unless there are none to show.

    def write_text(self, text: str) -> None:
        for paragraph in text.split("\n\n"):
            is_verbatim = paragraph.startswith("\b\n")  # This is how click marks lines that it must not rewrap.
            self.blocks.append(f"```text\n{paragraph[2:]}\n```" if is_verbatim else _text(paragraph))

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 30, col_spacing: int = 2) -> None:
        options = [
            (_option(usage), _text(meaning))
            for usage, meaning in rows
            if usage.startswith("-") and "--help" not in usage  # Subcommands get sections of their own.
        ]
        if options:
            if self.heading != "Options":
                self.blocks.append(f"{'#' * (self.level + 1)} {self.heading}")
            self.blocks.append(_table(["Option", "Meaning"], options))


def commands(group: click.Group = main, parent: click.Context | None = None, level: int = 2) -> Iterator[str]:
    parent = parent or click.Context(main, info_name="stylegan", **main.context_settings)
    for name, command in group.commands.items():
        context = command.context_class(command, parent=parent, info_name=name, **command.context_settings)
        command.format_help(context, formatter := _MarkdownFormatter(level))
        yield f"{'#' * level} {context.command_path}"
        yield from formatter.blocks
        if isinstance(command, click.Group):
            yield from commands(command, context, level + 1)


def keys() -> Iterator[str]:
    rows = []
    for field in dataclasses.fields(Settings):
        if (rule := RULES.get(field.name)) and not rule.is_flag:
            default = "" if field.default in (None, "") else _name(str(field.default).lower())
            choices = f" One of {', '.join(map(_name, rule.choices))}." if rule.choices else ""
            rows.append((_name(field.name), default, _text(rule.help) + choices))
    yield _table(["Key", "Default", "Meaning"], rows)


def presets() -> Iterator[str]:
    for name in preset_names():
        yield f"### {name}"
        yield f"```toml\n{(ROOT / 'configs' / f'{name}.toml').read_text(encoding='utf-8')}```"


def api() -> Iterator[str]:
    """Directives for mkdocstrings, which reads the signatures and docstrings."""
    exported = {name: getattr(stylegan, name) for name in stylegan.__all__ if name != "events"}
    sections = {
        "Functions": [f"stylegan.{name}" for name, thing in exported.items() if not inspect.isclass(thing)],
        "Classes": [f"stylegan.{name}" for name, thing in exported.items() if inspect.isclass(thing)],
        "Projection": ["stylegan.tools.projection.Schedule", "stylegan.tools.projection.Projection"],
        "Events": [f"stylegan.events.{name}" for name in stylegan.events.__all__],
        "Losses": [f"training.losses.{name}" for name in training.losses.__all__],
        "The trainer": ["training.trainer.Trainer", "training.averages.Average"],
    }
    for title, names in sections.items():
        yield f"## {title}"
        yield from (f"::: {name}" for name in names)
