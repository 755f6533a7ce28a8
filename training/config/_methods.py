"""Checking the methods of a run against each other and the rest of its settings, and saying which are in use."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from dnnlib.errors import UserError
from stylegan.choices import parse_policy
from stylegan.perception import detectors
from training.config import sections
from training.config.settings import Settings, spelling

_NEED_THE_DISCRIMINATOR = (
    *("gamma", "dlr", "aug", "p", "target", "augpipe", "diffaugment", "freezed", "pl_weight", "style_mixing_prob"),
)
_APPLY_AFTER_FITTING = ("critic", "anchor", "share_fakes", "phase_in_labels", "g_optimizer")
_DEPENDENT_SETTINGS = {  # Settings that have no effect without another.
    "critic": ("critic_weight", "critic_augment", "critic_warmup", "moment_weight"),
    "fit_first": ("fit_jitter", "fit_snap"),
}


def trains_discriminator(values: Mapping[str, Any]) -> bool:
    """False for the settings of a run that trains against a critic alone, or that only reconstructs its images."""
    return not values.get("critic_only") and values.get("fit_first") != 1


def unused_settings(values: Mapping[str, Any]) -> dict[str, str]:
    """The settings that have no effect on a run with these values, each with a phrase that says why."""
    unused = {}
    if values.get("fit_first") == 1:
        names = *_NEED_THE_DISCRIMINATOR, *_APPLY_AFTER_FITTING
        unused = dict.fromkeys(names, "while the run only fits (--fit-first=1)")
    elif values.get("critic_only"):
        unused = dict.fromkeys(_NEED_THE_DISCRIMINATOR, "with --critic-only=1")
    for needed, dependents in _DEPENDENT_SETTINGS.items():
        if values.get(needed) == getattr(Settings, needed):
            unused |= dict.fromkeys(dependents, f"without {spelling(needed)}")
    return unused | ({"map_lr": "on a model file, which has its own"} if values.get("resume") else {})


def check_methods(s: Settings, dry_run: bool) -> list[str]:
    """Refuse methods that cannot work, and return notes on the given settings that have no effect.

    The critic's weights are fetched now, unless this is a dry run.
    """
    parse_policy(s.critic_augment)
    if s.critic_only and s.critic == "none":
        raise UserError("--critic-only=1 needs a critic to train against. Add --critic=resnet18.")
    if s.critic_only and (s.loss_class or s.d_class):
        raise UserError("With --critic-only=1, your loss_class and d_class would not be used. Give --critic-only=0.")
    if s.phase_in_labels and not s.cond:
        raise UserError("--phase-in-labels=1 needs labels. Add --cond=1, or leave it out.")
    if s.critic != "none" and not dry_run:
        detectors.load(s.critic, torch.device("cpu"))
    unused = unused_settings(vars(s))
    notes = [f"Note: {spelling(name)} has no effect {when}." for name, when in unused.items() if name in s.stated]
    if s.anchor and s.style_mixing_prob and not s.critic_only:
        notes.append(
            "Note: --anchor compares mixed styles with one image. Set style_mixing_prob = 0 to get its full effect."
        )
    return notes


def methods_summary(s: Settings) -> dict[str, str]:
    """A row of the summary that names the methods in use, or no row if there are none."""
    phrases = {
        "fit_first": f"reconstruction for {s.fit_first:.0%} of the run",
        "anchor": "a reconstruction loss afterwards",
        "critic": f"a {s.critic} critic {'in place of' if s.critic_only else 'beside'} the discriminator",
        "share_fakes": "one generator pass per step",
        "phase_in_labels": "labels phased in",
    }
    defaults = dataclasses.asdict(sections.Methods())
    used = [phrase for name, phrase in phrases.items() if getattr(s, name) != defaults[name]]
    used = used[:1] if s.fit_first == 1 else used
    return {"Methods": ", ".join(used)} if used else {}
