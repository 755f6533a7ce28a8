"""Translating between a `Config` and the keywords of the reference's `training_loop` and `training_options.json`.

A new setting needs no entry here. Those that the reference has no key for go under the key `settings`.
"""

import dataclasses
from typing import Any

from stylegan._shapes import Resolution
from stylegan.runs import Run
from training.config._config import Config, Constructors
from training.config._constructors import configure
from training.config.derived import complete
from training.config.options import TrainingOptions
from training.config.presets import load_settings
from training.config.settings import RULES, Settings

# The options that are a setting under another name. The reference writes the first group even at their defaults.
_ALWAYS_WRITTEN = {
    "device": "device",
    "precision": "precision",
    "num_gpus": "gpus",
    "batch_size": "batch",
    "batch_gpu": "batch_gpu",
    "metrics": "metrics",
    "total_kimg": "kimg",
    "kimg_per_tick": "tick",
    "random_seed": "seed",
    "ema_kimg": "ema_kimg",
}
_RENAMED = _ALWAYS_WRITTEN | {
    "augment_p": "p",
    "ada_target": "target",
    "ada_interval": "ada_interval",
    "ada_kimg": "ada_kimg",
    "resume_pkl": "resume",
    "resume_kimg": "resume_kimg",
    "freeze_mapping": "freezem",
    "freeze_G_layers": "freezeg",
    "metric_samples": "metric_samples",
    "keep_snapshots": "keep",
    "checkpoint_minutes": "checkpoint_minutes",
    "timeout_minutes": "timeout",
    "cuda_graphs": "cuda_graphs",
    "allow_tf32": "allow_tf32",
    "fit_batch_gpu": "fit_batch_gpu",
}
_NONE_FOR_ZERO = {"ema_rampup": "ema_rampup", "G_reg_interval": "g_reg_interval", "D_reg_interval": "d_reg_interval"}
# These have done their work once the run is planned, or are translated below.
_OTHERWISE_KNOWN = {
    *("cfg", "outdir", "desc", "data", "resolution", "transform", "channels", "cond", "mirror", "subset", "workers"),
    *("cbase", "cmax", "fp32", "nhwc", "edition", "generator", "map_depth", "z_dim", "w_dim", "g_architecture"),
    *("g_layers", "g_class", "g_args", "mbstd_group", "freezed", "d_architecture", "d_class", "d_args", "gamma"),
    *("gamma_scale", "pl_weight", "style_mixing_prob", "blur_init_sigma", "blur_fade_kimg", "loss_class", "loss_args"),
    *("aug", "augpipe", "diffaugment", "glr", "dlr", "snap", "grid", "nobench", "map_lr", "g_optimizer"),
}


def _options_of(config: Config) -> dict[str, Any]:
    """The keywords of `training_loop` for `config`, except `run_dir`, `rank` and `carry_on`."""
    values, reporting = config.values(), config.reporting
    unknown = RULES.keys() - _OTHERWISE_KNOWN - {*_RENAMED.values(), *_NONE_FOR_ZERO.values()}
    options = {
        **vars(config.constructors),
        **{key: values[name] for key, name in _RENAMED.items()},
        **{key: values[name] or None for key, name in _NONE_FOR_ZERO.items()},
        "total_kimg": _tidy(config.schedule.kimg),
        "kimg_per_tick": _tidy(reporting.tick),
        "image_snapshot_ticks": (reporting.snap if reporting.grid_snap is None else reporting.grid_snap) or None,
        "network_snapshot_ticks": reporting.snap or None,
        "grid_size": reporting.grid and [reporting.grid, reporting.grid_rows or reporting.grid],
        "cudnn_benchmark": not config.hardware.nobench,
        "settings": {name: values[name] for name in sorted(unknown) if values[name] != getattr(Settings, name)},
    }
    always = {*_ALWAYS_WRITTEN, "image_snapshot_ticks", "network_snapshot_ticks"}
    if config.constructors.augment_kwargs and config.augmentation.target is None:
        always.add("augment_p")
    defaults = vars(TrainingOptions())
    return {key: value for key, value in options.items() if key in always or value != defaults[key]}


def _as_config(options: Config | TrainingOptions) -> Config:
    if isinstance(options, Config):
        return options
    columns, rows = options.grid_size or (None, None)
    values = {
        **{name: getattr(options, key) for key, name in _RENAMED.items()},
        **{name: getattr(options, key) or 0 for key, name in _NONE_FOR_ZERO.items()},
        "ema_kimg": 0 if options.ema_rampup == 0 else options.ema_kimg,  # There, a share of 0 means no averaging.
        "snap": options.network_snapshot_ticks or 0,
        "grid_snap": options.image_snapshot_ticks or 0,
        "grid": columns,
        "grid_rows": rows,
        "nobench": not options.cudnn_benchmark,
        **options.settings,
    }
    constructors = Constructors(**{f.name: getattr(options, f.name) for f in dataclasses.fields(Constructors)})
    return Config.of(values, constructors, run=Run(options.run_dir), carry_on=options.carry_on, rank=options.rank)


def loop_options(s: Settings, training_set_kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `training_loop` for settings that have been through `derived.complete`."""
    return {"training_set_kwargs": training_set_kwargs, **_options_of(configure(s, training_set_kwargs))}


def options_for_shape(resolution: Resolution, **flags: Any) -> TrainingOptions:
    """The options of a one-process run with no dataset to open, as benchmarks and trials need them."""
    settings = load_settings(None, **{"gpus": 1, "gamma": 1} | flags)
    return TrainingOptions(**loop_options(complete(settings, resolution, on_cuda=False), {}))


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else number
