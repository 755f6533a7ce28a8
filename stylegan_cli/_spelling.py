"""Accepting flags as the reference's README and its forks spell them."""

from collections.abc import Sequence

import click

from training.config._fork_settings import FORK_SETTINGS, ForkSetting, fork_setting, plain

_ANIMATION = "Here the video command makes videos, --w-frames sets their length, and --trunc sets the truncation."
_OF_OTHER_COMMANDS = {
    "generate": {
        "process": ForkSetting(f"chooses between images and videos. {_ANIMATION}", ("image",)),
        "interpolation": ForkSetting(f"chooses the path of a video. {_ANIMATION}"),
        "frames": ForkSetting(f"is the length of a video. {_ANIMATION}"),
        "savegrid": ForkSetting("is --grid here."),
    }
}


def respelt(ctx: click.Context, arguments: Sequence[str], error: click.NoSuchOption) -> list[str]:
    """Rewrite an unknown flag in our spelling, or drop it if it is a fork's flag with a value that has no effect.

    A fork's flag that would have an effect raises an error that names our equivalent. Any other raises `error`.
    """
    flag = error.option_name
    places = [place for place, word in enumerate(arguments) if word.partition("=")[0] == flag]
    if not places or not flag.startswith("--"):
        raise error
    before, (word, *after) = arguments[: places[0]], arguments[places[0] :]
    _, equals, value = word.partition("=")
    known = FORK_SETTINGS if ctx.command.name == "train" else _OF_OTHER_COMMANDS.get(ctx.command.name or "", {})
    if setting := fork_setting(flag, known):
        if not equals and after:
            value, *after = after
        if setting.is_idle_at(value):
            return [*before, *after]
        raise click.UsageError(setting.refusal(flag), ctx)
    ours = {plain(name): name for param in ctx.command.get_params(ctx) for name in param.opts if name.startswith("--")}
    if plain(flag) not in ours:
        raise error
    return [*before, f"{ours[plain(flag)]}{equals}{value}", *after]
