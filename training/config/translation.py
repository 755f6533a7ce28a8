"""Complete settings as the keywords of `training_loop`, laid out as in the reference's `training_options.json`."""

from typing import Any

from dnnlib.errors import UserError
from stylegan.choices import PIPELINES, parse_policy
from stylegan.formats.published import resolve
from stylegan.networks.precision import FULL_PRECISION
from training.config.derived import complete
from training.config.presets import load_settings
from training.options import TrainingOptions

Complete = Any
"""`Settings` that have been through `derived.complete`, and so hold no `None` where one would matter."""

_DEFAULT_P, _DEFAULT_TARGET = 0.2, 0.6


def loop_options(s: Complete, training_set_kwargs: dict[str, Any]) -> dict[str, Any]:
    if "class_name" in (s.g_args or {}) | (s.d_args or {}):
        raise UserError("g_args and d_args hold keywords only. Name a class with g_class or d_class.")
    if s.fp32 and s.precision in ("fp16", "bf16"):
        raise UserError(f"--fp32=1 leaves no layer for --precision={s.precision}. Give only one of them.")
    if s.d_class and s.freezed:
        raise UserError("--freezed applies only to our discriminator. Freeze layers in your class, or leave it out.")
    always = {
        "G_kwargs": ({"class_name": s.g_class, "z_dim": s.z_dim, "w_dim": s.w_dim} if s.g_class else _generator(s))
        | (s.g_args or {}),
        "D_kwargs": ({"class_name": s.d_class} if s.d_class else _discriminator(s)) | (s.d_args or {}),
        "G_opt_kwargs": _adam(s.glr),
        "D_opt_kwargs": _adam(s.dlr),
        "loss_kwargs": _loss(s),
        "data_loader_kwargs": {"pin_memory": True, "prefetch_factor": 2, "num_workers": s.workers},
        "training_set_kwargs": training_set_kwargs,
        "device": s.device,
        "precision": s.precision,
        "num_gpus": s.gpus,
        "batch_size": s.batch,
        "batch_gpu": s.batch_gpu,
        "metrics": s.metrics,
        "total_kimg": _tidy(s.kimg),
        "kimg_per_tick": _tidy(s.tick),
        "image_snapshot_ticks": s.snap,
        "network_snapshot_ticks": s.snap,
        "random_seed": s.seed,
        "ema_kimg": s.ema_kimg,
    }
    unless_default = {
        "ema_rampup": s.ema_rampup or None,
        "G_reg_interval": s.g_reg_interval or None,
        "D_reg_interval": s.d_reg_interval or None,
        "resume_pkl": s.resume and resolve(s.resume),
        "freeze_mapping": s.freezem,
        "freeze_G_layers": s.freezeg,
        "metric_samples": s.metric_samples,
        "keep_snapshots": s.keep,
        "checkpoint_minutes": s.checkpoint_minutes,
        "timeout_minutes": s.timeout,
        "ada_kimg": s.ada_kimg,
        "cudnn_benchmark": not s.nobench,
        "cuda_graphs": s.cuda_graphs,
        "allow_tf32": s.allow_tf32,
        "grid_size": s.grid and [s.grid, s.grid],
    }
    changed = {key: value for key, value in unless_default.items() if value != getattr(TrainingOptions, key)}
    return always | _augmentation(s) | changed


def options_for_shape(resolution: int, **flags: Any) -> TrainingOptions:
    """The options of a one-process run with no dataset to open, as benchmarks and trials need them."""
    settings = load_settings(None, **{"gpus": 1, "gamma": 1} | flags)
    return TrainingOptions(**loop_options(complete(settings, resolution, on_cuda=False), {}))


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else number


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _generator(s: Complete) -> dict[str, Any]:
    is_stylegan2, is_radial = s.generator == "stylegan2", s.generator == "stylegan3-r"
    foreign = "g_layers" if is_stylegan2 else "g_architecture"
    if getattr(s, foreign) is not None:
        raise UserError(f"{foreign} does not apply to a {s.generator} generator. Remove it from the config file.")
    widening = 2 if is_radial else 1  # Makes up for the 1x1 convolutions.
    kwargs = {
        "class_name": f"training.networks_{'stylegan2' if is_stylegan2 else 'stylegan3'}.Generator",
        "z_dim": s.z_dim,
        "w_dim": s.w_dim,
        "mapping_kwargs": _given(num_layers=s.map_depth, w_avg_beta=0.995 if s.edition == "stylegan2-ada" else None),
        "channel_base": s.cbase * widening,
        "channel_max": s.cmax * widening,
        **(FULL_PRECISION if s.fp32 else {}),
    }
    if is_stylegan2:
        layout = _given(architecture=s.g_architecture, fp16_channels_last=s.nhwc or None)
        return kwargs | {"fused_modconv_default": "inference_only"} | layout
    kwargs |= _given(magnitude_ema_beta=0.5 ** (s.batch / 20_000), num_layers=s.g_layers)  # A half-life of 20 kimg.
    return kwargs | ({"conv_kernel": 1, "use_radial_filters": True} if is_radial else {})


def _discriminator(s: Complete) -> dict[str, Any]:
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


def _loss(s: Complete) -> dict[str, Any]:
    return _given(
        class_name="training.loss.StyleGAN2Loss",
        r1_gamma=s.gamma,
        style_mixing_prob=s.style_mixing_prob or None,
        pl_weight=s.pl_weight or None,
        pl_no_weight_grad=True if s.pl_weight else None,
        diffaugment=",".join(parse_policy(s.diffaugment)) or None,
        blur_init_sigma=s.blur_init_sigma,
        blur_fade_kimg=s.blur_fade_kimg,
        w_avg_every_pass=True if s.edition == "stylegan2-ada" else None,
    )


def _augmentation(s: Complete) -> dict[str, Any]:
    if s.aug == "noaug":
        return {}
    pipe = {"class_name": "training.augment.AugmentPipe", **dict.fromkeys(PIPELINES[s.augpipe or "bgc"], 1)}
    if s.aug == "fixed":
        return {"augment_kwargs": pipe, "augment_p": _DEFAULT_P if s.p is None else s.p}
    return {"augment_kwargs": pipe, "ada_target": _DEFAULT_TARGET if s.target is None else s.target}
