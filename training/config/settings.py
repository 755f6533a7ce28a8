"""What a user can set. Each field is a key of config files, and most are flags of `train.py` too."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnlib.errors import UserError
from stylegan.choices import ARCHITECTURES, PIPELINES, PRECISIONS, TRANSFORMS

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list of names",
    dict: "a table",
}


class Rule(NamedTuple):
    """What a setting is for, and the values that it takes."""

    help: str
    least: float | None = None
    most: float | None = None
    positive: bool = False
    choices: Sequence[str] = ()
    is_flag: bool = True


def _flag(default: Any, help: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **limits)})


def _key(default: Any, help: str, **limits: Any) -> Any:
    return _flag(default, help, is_flag=False, **limits)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`None` means that the value follows from the data and the other settings."""

    data: str | None = _flag(None, "A folder, archive, .npy stack or URL of pictures, or 'demo' for emoji faces.")
    cfg: str = _flag("auto", "The preset that supplies whatever is not given.")
    outdir: str = _flag("training-runs", "Where the run's directory is made.")
    desc: str | None = _flag(None, "A suffix for the run's name.")
    resume: str | None = _flag(None, "A model to fine-tune (path, URL or name), or a run's folder to carry on.")

    resolution: int | None = _flag(None, "The side to train at, a power of two. Follows the pictures.", least=8)
    transform: str | None = _flag(None, "How pictures become square; center-crop if not given.", choices=TRANSFORMS)
    channels: int | None = _flag(None, "1 for grey, 3 for RGB, 4 to keep transparency. Follows the pictures.")
    cond: bool = _flag(False, "Learn the labels: those in dataset.json, or the names of the folders.")
    mirror: bool = _flag(False, "Add each picture's mirror image.")
    subset: int | None = _flag(None, "Use only this many pictures, chosen by the seed.", least=1)

    kimg: float = _flag(25000, "How many thousand real images to show.", positive=True)
    batch: int | None = _flag(None, "Images per step in all. 32 for StyleGAN3, else follows the resolution.", least=1)
    batch_gpu: int | None = _flag(None, "Images that a device takes at once. Follows its free memory.", least=1)
    gamma: float | None = _flag(None, "Weight of the R1 penalty. Follows the resolution and the batch.", least=0)
    glr: float | None = _flag(None, "The generator's learning rate.", least=0)
    dlr: float | None = _flag(None, "The discriminator's learning rate.", least=0)
    freezed: int = _flag(0, "Freeze this many of the discriminator's first layers.", least=0)
    freezeg: int = _flag(0, "Freeze this many of the generator's first convolutions.", least=0)
    freezem: bool = _flag(False, "Freeze the mapping network.")
    seed: int = _flag(0, "Seeds the weights, the order of the data and all else.", least=0, most=2**32 - 1)

    aug: str = _flag("ada", "Augmentation: adaptive, of fixed strength, or none.", choices=("ada", "fixed", "noaug"))
    p: float | None = _flag(None, "The strength for --aug=fixed.", least=0, most=1)
    target: float | None = _flag(None, "How sure of the reals --aug=ada lets D be; 0.6 if not given.", least=0, most=1)
    augpipe: str | None = _flag(None, "Which transforms to use; bgc if not given.", choices=tuple(PIPELINES))
    diffaugment: str = _flag("", "Some of color,translation,cutout. It replaces ADA unless --aug is given too.")

    cbase: int | None = _flag(None, "Width of the networks: channels times resolution.", least=1)
    cmax: int = _flag(512, "The most channels in any layer.", least=1)
    map_depth: int = _flag(2, "Layers in the mapping network.", least=1)
    mbstd_group: int | None = _flag(None, "Images that D compares to judge their variety.", least=1)

    tick: float = _flag(4, "Thousands of images between status lines.", positive=True)
    snap: int = _flag(50, "Ticks between snapshots.", least=1)
    keep: int | None = _flag(None, "Keep only the newest so many snapshots.", least=1)
    checkpoint_minutes: float = _flag(15, "Minutes between checkpoints, besides those at snapshots.", positive=True)
    metrics: list[str] | None = _flag(None, "Names with commas, or none. fid50k_full on CUDA, else fd_resnet18.")
    metric_samples: int | None = _flag(None, "Pictures that a metric generates, if not its own count.", least=10)

    device: str = _flag("auto", "auto, cpu, cuda or mps.")
    gpus: int = _flag(1, "Processes to train in, each with a GPU or a share of the CPU.", least=1)
    timeout: float = _flag(30, "Minutes that those processes wait for each other.", positive=True)
    precision: str = _flag("auto", "auto is mixed fp16 on CUDA, and fp32 elsewhere.", choices=PRECISIONS)
    fp32: bool = _flag(False, "Build networks without half-precision layers or their clamps.")
    nhwc: bool = _flag(False, "Use channels-last layout in StyleGAN2 even on a GPU without tensor cores.")
    allow_tf32: bool = _flag(False, "Let float32 layers use tensor cores.")
    nobench: bool = _flag(False, "Do not let cuDNN time its algorithms.")
    cuda_graphs: bool | None = _flag(None, "Replay the loss phases as CUDA graphs. On by default on an NVIDIA GPU.")
    workers: int | None = _flag(None, "Processes that load images: 3 on CUDA, else none.", least=0)

    generator: str = _key("stylegan2", "The kind of generator.", choices=("stylegan2", "stylegan3-t", "stylegan3-r"))
    edition: str = _key("stylegan3", "Whose conventions apply.", choices=("stylegan3", "stylegan2-ada"))
    z_dim: int = _key(512, "Length of the latent z.", least=1)
    w_dim: int = _key(512, "Length of the style vector w.", least=1)
    g_architecture: str | None = _key(None, "How StyleGAN2's blocks connect; skip if not given.", choices=ARCHITECTURES)
    d_architecture: str | None = _key(None, "How D's blocks connect; resnet if not given.", choices=ARCHITECTURES)
    g_layers: int | None = _key(None, "StyleGAN3's depth; 14 if not given.", least=3)
    g_class: str | None = _key(None, "The dotted name of a generator class of your own.")
    d_class: str | None = _key(None, "The dotted name of a discriminator class of your own.")
    g_args: dict[str, Any] | None = _key(None, "More keywords for the generator's constructor.")
    d_args: dict[str, Any] | None = _key(None, "More keywords for the discriminator's constructor.")
    gamma_scale: float = _key(0.0002, "Unless gamma is given, it is this times pixels per image over batch.", least=0)
    style_mixing_prob: float = _key(0, "Share of batches that mix the styles of two latents.", least=0, most=1)
    pl_weight: float = _key(0, "Weight of the path-length penalty.", least=0)
    g_reg_interval: int = _key(0, "Steps between path-length penalties; 0 joins it to the main loss.", least=0)
    d_reg_interval: int = _key(16, "Steps between R1 penalties; 0 joins it to the main loss.", least=0)
    ema_kimg: float | None = _key(None, "Half-life of the averaged generator; 10 * batch / 32 if not given.", least=0)
    ema_rampup: float = _key(0.05, "That half-life is at most this share of the run so far; 0 for no limit.", least=0)
    ada_kimg: float = _key(500, "In how many kimg adaptive augmentation can reach full strength.", positive=True)
    blur_init_sigma: float | None = _key(None, "How much D's input is blurred at first, in pixels.", least=0)
    blur_fade_kimg: float | None = _key(None, "When that blur is gone; 200 * batch / 32 if not given.", least=0)
    grid: int | None = _key(None, "Columns and rows of the sample sheets; up to 32 if not given.", least=1)

    stated: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """What the user gave, as opposed to what a preset or a default did."""

    def __post_init__(self) -> None:
        check({name: value for name, value in vars(self).items() if value is not None and name in RULES})

    def with_stated(self, **values: Any) -> "Settings":
        return dataclasses.replace(self, **values, stated={**self.stated, **values})


RULES: dict[str, Rule] = {
    field.name: field.metadata["rule"] for field in dataclasses.fields(Settings) if field.metadata
}


def spelling(name: str) -> str:
    """As a flag, if it is one."""
    return f"--{name.replace('_', '-')}" if RULES[name].is_flag else name


def kind_of(name: str) -> type:
    """The setting's type, `None` aside."""
    hint: Any = Settings.__annotations__[name]
    hint = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
    return typing.get_origin(hint) or hint


def check(values: Mapping[str, Any]) -> None:
    """Refuse the first name that is no setting, or whose value breaks its rule."""
    for name, value in values.items():
        if name not in RULES:
            similar = difflib.get_close_matches(name.lower(), RULES, n=1)
            advice = f"Did you mean {similar[0]}?" if similar else "Settings are named like train.py's flags."
            raise UserError(f"There is no setting {name!r}. {advice}")
        if demand := _unmet_demand(kind_of(name), RULES[name], value):
            raise UserError(f"{name} must be {demand}, not {value!r}.")


def _unmet_demand(kind: type, rule: Rule, value: Any) -> str | None:
    fits = type(value) is kind or (kind is float and type(value) is int)
    if not fits or (kind is float and not math.isfinite(value)) or (kind is list and {*map(type, value)} - {str}):
        return _KINDS[kind]
    if rule.choices and value not in rule.choices:
        return f"one of {', '.join(rule.choices)}"
    if rule.positive and value <= 0:
        return "above 0"
    if rule.least is not None and value < rule.least:
        return f"at least {rule.least}"
    if rule.most is not None and value > rule.most:
        return f"at most {rule.most}"
    return None
