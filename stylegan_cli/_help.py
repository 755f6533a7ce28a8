"""The layout of `--help`: options and commands grouped by topic, and examples in the form that the user can type."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import click

from training._commands import in_users_form

Topics = Mapping[str, Sequence[str]]
"""For each heading, the options or commands that belong under it. Options are named as flags, without the dashes."""

Item = TypeVar("Item")

_SHARED_TOPICS: Topics = {
    "Device": ("device", "precision"),
    "Model files and metric weights": ("trust-code", "channel-order", "detector"),
}


class _WithTopics(click.Command):
    def __init__(self, *args: Any, topics: Topics | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.topics = topics

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.help:
            formatter.write_paragraph()
            with formatter.indentation():
                formatter.write_text("\n".join(map(in_users_form, inspect.cleandoc(self.help).split("\n"))))


class TopicCommand(_WithTopics):
    """A command whose help lists the options under the headings of `topics`, if it has any."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if not self.topics:
            super().format_options(ctx, formatter)
            return
        options = {
            max(option.opts, key=len).lstrip("-").lower(): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        for heading, records in _grouped(options, {**self.topics, **_SHARED_TOPICS}, "Other options"):
            with formatter.section(heading):
                formatter.write_dl(records)


class TopicGroup(_WithTopics, click.Group):
    """A group whose help lists the commands under the headings of `topics`, if it has any."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {name: (name, command.get_short_help_str(200)) for name, command in self.commands.items()}
        for heading, records in _grouped(rows, self.topics or {}, "Commands"):
            with formatter.section(heading):
                formatter.write_dl(records)


def _grouped(items: Mapping[str, Item], topics: Topics, rest: str) -> Iterator[tuple[str, list[Item]]]:
    """Each heading with its items. An item goes under the first topic that names it, or else under `rest`."""
    left = dict(items)
    for heading, names in topics.items():
        if members := [left.pop(name) for name in names if name in left]:
            yield heading, members
    if left:
        yield rest, list(left.values())
