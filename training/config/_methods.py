"""Checking the methods of a run against each other and the rest of its settings, and saying which are in use."""

import dataclasses

import torch

from dnnlib.errors import UserError
from stylegan.choices import parse_policy
from stylegan.perception import detectors
from training.config import sections
from training.config.settings import Settings, spelling

_SERVE_THE_DISCRIMINATOR = ("gamma", "dlr", "aug", "p", "target", "augpipe", "diffaugment", "freezed", "pl_weight")
_FOLLOW_FITTING = ("critic", "anchor", "share_fakes", "phase_in_labels")
_NEED = {  # Settings that have no effect without another.
    "critic": ("critic_weight", "critic_augment", "critic_warmup", "moment_weight"),
    "fit_first": ("fit_jitter", "fit_snap"),
}


def check_methods(s: Settings, dry_run: bool) -> list[str]:
    """Returns notes on settings that have no effect. The critic's weights are fetched, unless this is a dry run."""
    parse_policy(s.critic_augment)
    if s.critic_only and s.critic == "none":
        raise UserError("--critic-only=1 needs a critic to train against. Add --critic=resnet18.")
    if s.critic_only and (s.loss_class or s.d_class):
        raise UserError("With --critic-only=1, your loss_class and d_class would not be used. Give --critic-only=0.")
    if s.phase_in_labels and not s.cond:
        raise UserError("--phase-in-labels=1 needs labels. Add --cond=1, or leave it out.")
    if s.critic != "none" and not dry_run:
        detectors.load(s.critic, torch.device("cpu"))
    unused = {name: "with --critic-only=1" for name in _SERVE_THE_DISCRIMINATOR if s.critic_only}
    unused |= {name: "while the run only fits (--fit-first=1)" for name in _FOLLOW_FITTING if s.fit_first == 1}
    for needed, names in _NEED.items():
        if getattr(s, needed) == getattr(Settings, needed):
            unused |= dict.fromkeys(names, f"without {spelling(needed)}")
    unused |= {"map_lr": "on a model file, which has its own"} if s.resume else {}
    notes = [f"Note: {spelling(name)} has no effect {when}." for name, when in unused.items() if name in s.stated]
    if s.anchor and s.style_mixing_prob and not s.critic_only:
        notes.append(
            "Note: --anchor compares mixed styles with one picture. Set style_mixing_prob = 0 for its full use."
        )
    return notes


def methods_summary(s: Settings) -> dict[str, str]:
    """Nothing for a plain run."""
    phrases = {
        "fit_first": f"fitting for {s.fit_first:.0%} of the run",
        "anchor": "an anchor",
        "critic": f"the {s.critic} critic {'alone' if s.critic_only else 'beside the discriminator'}",
        "share_fakes": "shared fakes",
        "phase_in_labels": "labels phased in",
    }
    defaults = dataclasses.asdict(sections.Methods())
    used = [phrase for name, phrase in phrases.items() if getattr(s, name) != defaults[name]]
    used = used[:1] if s.fit_first == 1 else used
    return {"Methods": ", ".join(used)} if used else {}
