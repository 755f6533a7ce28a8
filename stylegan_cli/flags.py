"""Flags that several commands have."""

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
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


network = click.option(
    "--network", metavar="FILE", required=True, help="A file, a URL, a published name, a run, or RUN:best."
)
outdir = click.option("--outdir", type=parse_path, metavar="DIR", required=True, help="Where the pictures go.")
truncation = click.option(
    "--trunc",
    "truncation_psi",
    type=parse_number,
    metavar="FLOAT",
    default=1.0,
    help="Below 1 trades variety for quality.",
)
class_choice = click.option(
    "--class",
    "class_idx",
    metavar="CLASS",
    help="A conditional network's: a name, a number, attributes as in sex=f,age=40, or a vector.",
)
noise_mode = click.option(
    "--noise-mode", type=click.Choice(NOISE_MODES), default="const", help="StyleGAN2's fine detail."
)
noise_seed = click.option(
    "--noise-seed", type=SEED, metavar="SEED", help="Draw StyleGAN2's noise from this seed, the same every time."
)
computing = together(
    click.option("--device", default="auto", help="auto, cpu, cuda or mps."),
    click.option("--precision", type=click.Choice(PRECISIONS), default="auto", help="auto is fp16 on CUDA, else fp32."),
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
    """How model files are read. The answers go into the environment, which a run's other processes inherit."""

    def setting(variable: str) -> dict[str, Any]:
        def export(ctx: click.Context, _: click.Parameter, value: bool | str | None) -> None:
            if value:
                ctx.with_resource(environment(variable, "1" if value is True else value))

        return {"callback": export, "expose_value": False}

    trusting = click.option(
        "--trust-code", is_flag=True, help="Run the code that a model file carries or names.", **setting(trust.VARIABLE)
    )
    ordering = click.option(
        "--channel-order",
        type=click.Choice(CHANNEL_ORDERS),
        help="What an MMGeneration file was trained on. auto asks its config, and assumes bgr.",
        **setting(CHANNEL_ORDER_VARIABLE),
    )
    return trusting(ordering(command))


def detector_flag(command: Callable[..., None]) -> Callable[..., None]:
    def export(ctx: click.Context, _: click.Parameter, pairs: Sequence[str]) -> None:
        for name, _equals, source in (pair.partition("=") for pair in pairs):
            if name not in DETECTORS or not source:
                raise click.BadParameter(f"Write NAME=PATH, where NAME is one of {', '.join(DETECTORS)}.")
            ctx.with_resource(environment(detector_variable(name), usual_path(source)))

    explanation = "A metric's weights from a file or a hub repository, such as dinov2=facebook/dinov2-base."
    return click.option(
        "--detector", metavar="NAME=PATH", multiple=True, callback=export, expose_value=False, help=explanation
    )(command)
