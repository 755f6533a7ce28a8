"""Reading a run's `training_options.json` as a config file, to start a new run with the same settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dnnlib.errors import UserError
from stylegan._families import FAMILIES
from stylegan.choices import PIPELINES
from stylegan.runs import Run

_OLDER_GENERATOR = "training.networks.Generator"
# Where the reference keeps each setting.
_PLACES = {
    "training_set_kwargs.path": "data",
    "training_set_kwargs.resolution": "resolution",
    "training_set_kwargs.use_labels": "cond",
    "training_set_kwargs.xflip": "mirror",
    "data_loader_kwargs.num_workers": "workers",
    "G_kwargs.z_dim": "z_dim",
    "G_kwargs.w_dim": "w_dim",
    "G_kwargs.channel_base": "cbase",
    "G_kwargs.channel_max": "cmax",
    "G_kwargs.mapping_kwargs.num_layers": "map_depth",
    "G_kwargs.fp16_channels_last": "nhwc",
    "D_kwargs.architecture": "d_architecture",
    "D_kwargs.block_kwargs.freeze_layers": "freezed",
    "D_kwargs.epilogue_kwargs.mbstd_group_size": "mbstd_group",
    "G_opt_kwargs.lr": "glr",
    "D_opt_kwargs.lr": "dlr",
    "loss_kwargs.r1_gamma": "gamma",
    **{f"loss_kwargs.{name}": name for name in ("pl_weight", "style_mixing_prob", "blur_init_sigma", "blur_fade_kimg")},
    **{name: name for name in ("batch_gpu", "metrics", "ema_kimg", "ema_rampup", "ada_kimg", "allow_tf32")},
    "num_gpus": "gpus",
    "batch_size": "batch",
    "total_kimg": "kimg",
    "kimg_per_tick": "tick",
    "network_snapshot_ticks": "snap",
    "random_seed": "seed",
    "G_reg_interval": "g_reg_interval",
    "augment_p": "p",
    "ada_target": "target",
    "resume_pkl": "resume",
}
# These follow from the settings, or change no result.
_IMPLIED = (
    *("run_dir", "image_snapshot_ticks", "data_loader_kwargs.pin_memory", "data_loader_kwargs.prefetch_factor"),
    *("training_set_kwargs.max_size", "training_set_kwargs.random_seed", "loss_kwargs.pl_no_weight_grad"),
    *("G_kwargs.magnitude_ema_beta", "G_kwargs.fused_modconv_default", "D_kwargs.block_kwargs.fp16_channels_last"),
)
_STOCK: dict[str, list[Any]] = {
    "training_set_kwargs.class_name": ["training.dataset.ImageFolderDataset"],
    "G_kwargs.class_name": [_OLDER_GENERATOR, *(family.class_name for family in FAMILIES.values())],
    "D_kwargs.class_name": ["training.networks.Discriminator", "training.networks_stylegan2.Discriminator"],
    "loss_kwargs.class_name": ["training.loss.StyleGAN2Loss"],
    "augment_kwargs.class_name": ["training.augment.AugmentPipe"],
    **{f"{key}_opt_kwargs.class_name": ["torch.optim.Adam"] for key in "GD"},
    **{f"{key}_opt_kwargs.betas": [[0, 0.99]] for key in "GD"},
    **{f"{key}_opt_kwargs.eps": [1e-8] for key in "GD"},
    **{f"{key}_kwargs.num_fp16_res": [0, 4] for key in "GD"},
    **{f"{key}_kwargs.conv_clamp": [None, 256] for key in "GD"},
}


def is_options(values: Mapping[str, Any]) -> bool:
    return isinstance(values.get("G_kwargs"), dict)


def translate(options: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the settings, and the names of the options that have no counterpart here."""
    run = Run(path.parent)
    if path == run.options_file and run.settings_file.exists():  # A run of ours has kept the settings themselves.
        return {name: value for name, value in run.settings.items() if name not in ("outdir", "device")}, []
    if "precision" in options:
        raise UserError(
            f"It is a run's {run.options_file.name}, and that run's settings are in the {run.settings_file.name} "
            "beside it. Give the file in the run's own folder."
        )
    flat = _flattened(options)
    is_older, family = flat.get("G_kwargs.class_name") == _OLDER_GENERATOR, _take_family(flat)
    settings: dict[str, Any] = {"cfg": "stylegan2-ada" if is_older else family} | _absent_values(is_older)
    settings |= {name: flat.pop(place) for place, name in _PLACES.items() if place in flat}
    settings |= {"ema_rampup": settings["ema_rampup"] or 0, "fp32": flat.get("G_kwargs.num_fp16_res") == 0}
    settings |= {"nobench": not flat.pop("cudnn_benchmark", True), **_take_augmentation(flat, settings)}
    settings |= {name: settings[name] // FAMILIES[family].widening for name in ("cbase", "cmax") if name in settings}
    if is_older and "training_set_kwargs.random_seed" in flat:  # That edition only gives a subset a seed.
        settings["subset"] = flat.get("training_set_kwargs.max_size")
    for name in ("channel_base", "channel_max"):
        own = settings.get(_PLACES[f"G_kwargs.{name}"])
        if (width := flat.pop(f"D_kwargs.{name}", own)) != own:
            settings.setdefault("d_args", {})[name] = width
    return settings, [key for key, value in flat.items() if key not in _IMPLIED and value not in _STOCK.get(key, ())]


def _flattened(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in options.items():
        inner = prefix if key == "synthesis_kwargs" else f"{prefix}{key}."
        flat |= _flattened(value, inner) if isinstance(value, dict) else {prefix + key: value}
    return flat


def _absent_values(is_older: bool) -> dict[str, Any]:
    """What an option that the file leaves out means in its edition."""
    if is_older:
        return {"pl_weight": 2, "style_mixing_prob": 0.9, "g_reg_interval": 4, "ema_rampup": 0, "ada_kimg": 500}
    off = dict.fromkeys(("pl_weight", "style_mixing_prob", "g_reg_interval", "blur_init_sigma"), 0)
    return off | {"ema_rampup": 0.05, "ada_kimg": 500}


def _take_family(flat: dict[str, Any]) -> str:
    if flat.get("G_kwargs.class_name") != FAMILIES["stylegan3-t"].class_name:
        return "stylegan2"
    keys = {f"G_kwargs.{name}": value for name, value in FAMILIES["stylegan3-r"].keywords.items()}
    if not keys.items() <= flat.items():
        return "stylegan3-t"
    for key in keys:
        del flat[key]
    return "stylegan3-r"


def _take_augmentation(flat: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    if "augment_kwargs.class_name" not in flat:
        return {"aug": "noaug"}
    chosen = {"aug": "ada", "p": None} if settings.get("target") is not None else {"aug": "fixed"}
    transforms = {key for key, value in flat.items() if key.startswith("augment_kwargs.") and value == 1}
    for name, members in PIPELINES.items():
        if transforms == {f"augment_kwargs.{member}" for member in members}:
            for key in transforms:
                del flat[key]
            return chosen | ({} if name == "bgc" else {"augpipe": name})
    return chosen
