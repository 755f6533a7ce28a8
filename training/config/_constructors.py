"""From complete settings to a `Config`, which says how to build the networks, the loss and the optimisers."""

import inspect
from typing import Any

from dnnlib.errors import UserError
from stylegan._families import FAMILIES
from stylegan.choices import PIPELINES, parse_policy
from stylegan.formats.published import resolve
from stylegan.networks.precision import FULL_PRECISION
from training.config._config import Config, Constructors, Keywords
from training.config._own_code import imported
from training.config.settings import Settings

STOCK_LOSS = "training.loss.StyleGAN2Loss"

_DEFAULT_P, _DEFAULT_TARGET = 0.2, 0.6


def configure(s: Settings, training_set_kwargs: Keywords) -> Config:
    """Build the `Config` from settings that `derived.complete` has filled in."""
    if "class_name" in (s.g_args or {}) | (s.d_args or {}) | (s.loss_args or {}):
        raise UserError(
            "g_args and d_args hold keywords only, as loss_args does. Name a class with g_class, d_class or loss_class."
        )
    if s.fp32 and s.precision in ("fp16", "bf16"):
        raise UserError(f"--fp32=1 leaves no layer for --precision={s.precision}. Give only one of them.")
    if s.d_class and s.freezed:
        raise UserError("--freezed applies only to our discriminator. Freeze layers in your class, or leave it out.")
    G_kwargs = {"class_name": s.g_class, "z_dim": s.z_dim, "w_dim": s.w_dim} if s.g_class else _generator(s)
    D_kwargs = {"class_name": s.d_class} if s.d_class else _discriminator(s)
    transforms = dict.fromkeys(PIPELINES[s.augpipe or "bgc"], 1)
    constructors = Constructors(
        training_set_kwargs=training_set_kwargs,
        data_loader_kwargs={"pin_memory": True, "prefetch_factor": 2, "num_workers": s.workers},
        G_kwargs=G_kwargs | (s.g_args or {}),
        D_kwargs=D_kwargs | (s.d_args or {}),
        G_opt_kwargs=_adam(s.glr) | ({"class_name": "training._muon.Muon"} if s.g_optimizer == "muon" else {}),
        D_opt_kwargs=_adam(s.dlr),
        loss_kwargs=loss_keywords(s),
        augment_kwargs=None
        if s.aug == "noaug" or s.critic_only
        else {"class_name": "training.augment.AugmentPipe", **transforms},
    )
    # In a `Config`, the augmentation probability starts at `p`, and adapts if there is a `target`.
    in_effect = {
        "p": 0 if s.aug != "fixed" else _DEFAULT_P if s.p is None else s.p,
        "target": None if s.aug != "ada" else _DEFAULT_TARGET if s.target is None else s.target,
        "resume": s.resume and resolve(s.resume),
    }
    return Config.of(vars(s) | in_effect, constructors)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _generator(s: Settings) -> dict[str, Any]:
    family = FAMILIES[s.generator]
    foreign = "g_architecture" if family.is_alias_free else "g_layers"
    if getattr(s, foreign) is not None:
        raise UserError(f"{foreign} does not apply to a {s.generator} generator. Remove it from the config file.")
    if family.is_alias_free:
        own = _given(magnitude_ema_beta=0.5 ** (s.batch / 20_000), num_layers=s.g_layers)  # A half-life of 20 kimg.
    else:
        layout = _given(architecture=s.g_architecture, fp16_channels_last=s.nhwc or None)
        own = {"fused_modconv_default": "inference_only", **layout}
    return {
        "class_name": family.class_name,
        "z_dim": s.z_dim,
        "w_dim": s.w_dim,
        "mapping_kwargs": _given(
            num_layers=s.map_depth, lr_multiplier=s.map_lr, w_avg_beta=0.995 if s.edition == "stylegan2-ada" else None
        ),
        "channel_base": s.cbase * family.widening,
        "channel_max": s.cmax * family.widening,
        **(FULL_PRECISION if s.fp32 else {}),
        **own,
        **family.keywords,
    }


def _discriminator(s: Settings) -> dict[str, Any]:
    return {
        "class_name": "training.networks_stylegan2.Discriminator",
        "block_kwargs": _given(freeze_layers=s.freezed, fp16_channels_last=s.nhwc or None),
        "mapping_kwargs": {},
        "epilogue_kwargs": {"mbstd_group_size": s.mbstd_group},
        "channel_base": s.cbase,
        "channel_max": s.cmax,
        **_given(architecture=s.d_architecture),
        **(FULL_PRECISION if s.fp32 else {}),
    }


def _adam(rate: float) -> dict[str, Any]:
    return {"class_name": "torch.optim.Adam", "betas": [0, 0.99], "eps": 1e-8, "lr": rate}


def stock_loss_keywords(s: Settings) -> dict[str, Any]:
    return _given(
        r1_gamma=s.gamma,
        style_mixing_prob=s.style_mixing_prob or None,
        pl_weight=s.pl_weight or None,
        pl_no_weight_grad=True if s.pl_weight else None,
        diffaugment=",".join(parse_policy(s.diffaugment)) or None,
        blur_init_sigma=s.blur_init_sigma,
        blur_fade_kimg=s.blur_fade_kimg,
        w_avg_every_pass=True if s.edition == "stylegan2-ada" else None,
    )


def loss_keywords(s: Settings) -> dict[str, Any]:
    """The loss's class and keywords. A user's own loss gets only the stock keywords that it accepts."""
    keywords = stock_loss_keywords(s)
    if s.loss_class:
        parameters = inspect.signature(imported(s.loss_class, "loss_class")).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            keywords = {name: value for name, value in keywords.items() if name in parameters}
    return {"class_name": s.loss_class or STOCK_LOSS, **keywords, **(s.loss_args or {})}
