"""`stylegan train`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan.choices import TRACKERS
from stylegan_cli.common import HELP, Command
from stylegan_cli.flags import detector_flag, model_flags
from training.config import gan_zoo, sections
from training.config.presets import load_settings, preset_names
from training.config.settings import RULES, Settings, kind_of

_METAVARS = {
    "data": "PATH",
    "outdir": "DIR",
    "resume": "PATH",
    "resolution": "WxH",
    "labels": "FILE",
    "label_columns": "NAMES",
    "window": "LO,HI",
    "padding": "COLOUR",
    "metrics": "NAMES",
    "diffaugment": "STEPS",
    "log_to": ",".join(TRACKERS),
}
_OPTIONAL_VALUE: dict[str, dict[str, Any]] = {"dedupe": {"is_flag": False, "flag_value": True, "default": None}}
_SPELLINGS = {"diffaugment": ["--DiffAugment", "--diffaugment", "diffaugment"]}


def _flags_of(*parts: Any) -> list[str]:
    return [field.name.replace("_", "-") for part in parts for field in dataclasses.fields(part)]


# A flag is listed under the first topic that has it, so a new setting appears with the rest of its section.
_TOPICS = {
    "Basics": ["data", "cfg", "config", "outdir", "desc", "kimg", "minutes", "seed", "dry-run", "verbose"],
    "Resuming and fine-tuning": ["resume", "continue", "freezeg", "freezem", "freezed", *_flags_of(sections.Start)],
    "Labels": ["cond", "labels", "label-columns"],
    "Data": _flags_of(sections.Data),
    "Networks": _flags_of(sections.Networks, sections.Generator, sections.Discriminator),
    "Batch, loss and optimisers": _flags_of(sections.Schedule, sections.Loss, sections.Optimizer),
    "Augmentation": _flags_of(sections.Augmentation),
    "Methods for few images and little time": _flags_of(sections.Methods),
    "Snapshots, metrics and logging": _flags_of(sections.Reporting),
    "Hardware": _flags_of(sections.Hardware),
}


def _settings_as_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each setting. Their defaults are `None`, so a flag that is not given keeps the preset's value."""
    for name, rule in reversed(RULES.items()):
        if rule.is_flag:
            kind, default = kind_of(name), getattr(Settings, name)
            choices = preset_names() if name == "cfg" else rule.choices
            is_text = kind is list or name == "resolution"  # `load_settings` parses these.
            parser: Any = str if is_text else click.Choice(choices) if choices else kind
            shown = f"  [default: {default}]" if default else ""
            metavar = "BOOL" if kind is bool else "NAME" if len(choices) > 5 else _METAVARS.get(name)
            listed = f" One of {', '.join(choices)}." if metavar == "NAME" else ""
            flag = click.option(
                *_SPELLINGS.get(name, [f"--{name.replace('_', '-')}"]),
                type=parser,
                metavar=metavar,
                help=rule.help + listed + shown,
                **_OPTIONAL_VALUE.get(name, {}),
            )
            command = flag(command)
    return command


class _TrainCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            gan_zoo.refuse_command(args)
        except UserError as error:
            raise click.UsageError(str(error), ctx) from error
        return super().parse_args(ctx, args)


@click.command(cls=_TrainCommand, topics=_TOPICS, context_settings=HELP)
@_settings_as_flags
@click.option(
    "-c", "--config", metavar="FILE", help="A TOML or JSON file of settings, or a preset's name. Flags override it."
)
@click.option("-n", "--dry-run", is_flag=True, help="Print the options as JSON and stop, without creating anything.")
@click.option(
    "--verbose", is_flag=True, help="Also print the options, the layer tables and the other details of log.txt."
)
@click.option(
    "--continue",
    "carry_on",
    is_flag=True,
    help="Resume the newest run that was started with this command, or start it if there is none.",
)
@detector_flag
@model_flags
def train(config: str | None, dry_run: bool, carry_on: bool, verbose: bool = False, **flags: Any) -> None:
    """Train a generator on your images.

    Only --data is needed. A preset, which --cfg chooses, may change the defaults shown here.

    \b
    stylegan train --cfg=demo
    stylegan train --cfg=quick --data=photos/ --minutes=10
    stylegan train --data=photos/ --resolution=256 --mirror=1
    stylegan train --data=photos.zip --cfg=stylegan3-t --gpus=2 --batch=32 --gamma=2
    """
    settings = load_settings(config, **flags)

    from stylegan.runs import Run
    from stylegan_cli._next_steps import closing_message
    from training.launch import run

    run_dir = run(settings, dry_run, carry_on, verbose)
    if run_dir and not dry_run:
        click.echo(closing_message(Run(run_dir)))
