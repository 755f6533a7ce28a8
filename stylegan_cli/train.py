"""`stylegan train`."""

from collections.abc import Callable
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan.choices import TRACKERS
from stylegan_cli.common import HELP, Command
from stylegan_cli.flags import detector_flag, model_flags
from training.config import gan_zoo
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
_MAY_STAND_ALONE: dict[str, dict[str, Any]] = {"dedupe": {"is_flag": False, "flag_value": True, "default": None}}
_SPELLINGS = {"diffaugment": ["--DiffAugment", "--diffaugment", "diffaugment"]}


def _settings_as_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A flag's default is `None`, so that one that is not given leaves the preset's value alone."""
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
                **_MAY_STAND_ALONE.get(name, {}),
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


@click.command(cls=_TrainCommand, context_settings=HELP)
@_settings_as_flags
@click.option("-c", "--config", metavar="FILE", help="A TOML or JSON file of settings, or a preset. Flags win over it.")
@click.option("-n", "--dry-run", is_flag=True, help="Print the options and stop.")
@click.option("--continue", "carry_on", is_flag=True, help="Carry on with the newest run of this command, or start it.")
@detector_flag
@model_flags
def train(config: str | None, dry_run: bool, carry_on: bool, **flags: Any) -> None:
    """Train a generator on your pictures. Only --data is needed; a preset may change the defaults shown.

    \b
    python train.py --cfg=demo
    python train.py --cfg=quick --data=photos/ --minutes=10
    python train.py --data=photos/ --resolution=256 --mirror=1
    python train.py --data=photos.zip --cfg=stylegan3-t --gpus=2 --batch=32 --gamma=2
    """
    settings = load_settings(config, **flags)

    from stylegan.runs import Run
    from training.launch import run

    run_dir = run(settings, dry_run, carry_on)
    if run_dir and not dry_run:
        click.echo(f"\nDone. The last snapshot is {Run(run_dir).latest or 'gone'}")
        if shown := [str(file) for file in (Run(run_dir).samples_file, Run(run_dir).morph_file) if file.exists()]:
            click.echo(f"Have a look at {' and '.join(shown)}")
