"""Flags that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from dnnlib import trust
from dnnlib._paths import usual_path
from stylegan.choices import (
    CHANNEL_ORDER_VARIABLE,
    CHANNEL_ORDERS,
    DETECTORS,
    NOISE_MODES,
    PRECISIONS,
    detector_variable,
    parse_names,
)
from stylegan_cli.common import MAX_SEED, environment, parse_number, parse_path
from training.config.settings import RULES

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

SEED = click.IntRange(0, MAX_SEED)


def together(*flags: Decorator) -> Decorator:
    """One decorator that adds several flags, in the given order."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


MODEL_HELP = (
    "The model: a file, a URL, a published name such as ffhq256, hf://OWNER/NAME, or the folder of a training run. "
    "A run stands for its newest snapshot, and RUN:best for its best one."
)

network = click.option("--network", metavar="FILE", required=True, help=MODEL_HELP)
outdir = click.option("--outdir", type=parse_path, metavar="DIR", required=True, help="The folder to write to.")
truncation = click.option(
    "--trunc",
    "truncation_psi",
    type=parse_number,
    metavar="FLOAT",
    default=1.0,
    help="The truncation psi. Values below 1 move images towards the average one, trading variety for quality.",
)
class_choice = click.option(
    "--class",
    "class_idx",
    metavar="CLASS",
    help="The label for a conditional network: a class name or number, attributes such as sex=f,age=40, or a vector.",
)
noise_mode = click.option(
    "--noise-mode",
    type=click.Choice(NOISE_MODES),
    default="const",
    help="The noise that gives StyleGAN2 its fine detail: the model's stored noise, random noise, or none.",
)
noise_seed = click.option(
    "--noise-seed",
    type=SEED,
    metavar="SEED",
    help="Draw StyleGAN2's noise from this seed, so that it is the same every time.",
)
computing = together(
    click.option("--device", default="auto", help=RULES["device"].help),
    click.option("--precision", type=click.Choice(PRECISIONS), default="auto", help=RULES["precision"].help),
)


def _as_in_training(name: str, metavar: str | None = None, **more: Any) -> Decorator:
    return click.option(f"--{name.replace('_', '-')}", metavar=metavar, help=RULES[name].help, **more)


reading = together(
    _as_in_training("labels", "FILE"),
    _as_in_training("label_columns", "NAMES", type=parse_names),
    _as_in_training("window", "LO,HI"),
    _as_in_training("padding", "COLOUR"),
    _as_in_training("fps", "FLOAT", type=click.FloatRange(0, min_open=True)),
    _as_in_training("dedupe", "[BOOL]", type=bool, is_flag=False, flag_value=True, default=False),
)


def model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that say how model files are read. They set environment variables, so all ranks see them."""

    def setting(variable: str) -> dict[str, Any]:
        def export(ctx: click.Context, _: click.Parameter, value: bool | str | None) -> None:
            if value:
                ctx.with_resource(environment(variable, "1" if value is True else value))

        return {"callback": export, "expose_value": False}

    trusting = click.option(
        "--trust-code",
        is_flag=True,
        help="Allow the code that a model file contains or names to run. Only use this for files that you trust.",
        **setting(trust.VARIABLE),
    )
    ordering = click.option(
        "--channel-order",
        type=click.Choice(CHANNEL_ORDERS),
        help="The colour order of an MMGeneration model. auto reads it from the file's config, or else assumes bgr.",
        **setting(CHANNEL_ORDER_VARIABLE),
    )
    return trusting(ordering(command))


def detector_flag(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--detector`, which sets environment variables too."""

    def export(ctx: click.Context, _: click.Parameter, pairs: Sequence[str]) -> None:
        for name, _equals, source in (pair.partition("=") for pair in pairs):
            if name not in DETECTORS or not source:
                raise click.BadParameter(f"Write NAME=PATH, where NAME is one of {', '.join(DETECTORS)}.")
            ctx.with_resource(environment(detector_variable(name), usual_path(source)))

    explanation = "Load a feature network's weights from a file or a Hub repository, as in dinov2=facebook/dinov2-base."
    return click.option(
        "--detector", metavar="NAME=PATH", multiple=True, callback=export, expose_value=False, help=explanation
    )(command)
