"""Every setting, by the part of a run that it belongs to.

To add one, declare a field here and read it where it matters, as in `trainer.config.schedule.kimg`. The flag, the key
of config files, the keyword of `stylegan.train`, the checks and the record for resuming all follow from the field.
Names are unique across sections. Fields that are neither a `flag` nor a `key` are not for users to set.
"""

import math
from dataclasses import dataclass
from typing import Any

from dnnlib.errors import UserError
from stylegan import _limits, _window
from stylegan._families import FAMILIES
from stylegan._shapes import as_size
from stylegan.choices import ARCHITECTURES, CRITICS, PIPELINES, PRECISIONS, TRACKERS, TRANSFORMS
from training.config._own_code import Code, class_demand, terms_demand
from training.config._rules import flag, key

DERIVED = None
"""The default of a setting that follows from the data and the device. `derived.complete` gives it its value."""


def _size_demand(value: Any) -> str | None:
    try:
        is_size = type(value) in (int, str) and min(as_size(value)) >= 8
    except UserError:
        is_size = False
    if not is_size:
        return "a side such as 256 or a size such as 640x384, of at least 8 pixels"
    return f"within the limit of {_limits.PIXELS:,} pixels" if math.prod(as_size(value)) > _limits.PIXELS else None


def _window_demand(value: Any) -> str | None:
    try:
        return None if type(value) is str and (value == _window.AUTO or _window.as_window(value)) else _window.DEMAND
    except UserError:
        return _window.DEMAND


@dataclass(frozen=True, kw_only=True)
class Start:
    """Where a run comes from, and where it goes."""

    cfg: str = flag("auto", "The preset that supplies whatever is not given.", role="fixed")
    outdir: str = flag("training-runs", "Where the run's directory is made.", role="circumstance")
    desc: str | None = flag(None, "A suffix for the run's name.", role="fixed")
    resume: str | None = flag(None, "A model to fine-tune (path, URL or name), or a run's folder to carry on.")
    seed: int = flag(
        0, "Seeds the weights, the order of the data and all else.", least=0, most=_limits.SEED, role="fixed"
    )
    resume_kimg: float = 0  # The count of images to start from.


@dataclass(frozen=True, kw_only=True)
class Data:
    """The real images."""

    data: str | None = flag(None, "A folder, archive, .npy stack or URL of pictures, or 'demo' for emoji faces.")
    resolution: int | str | None = flag(
        None, "The size to train at, such as 256 or 640x384. Follows the pictures.", demand=_size_demand, role="fixed"
    )
    transform: str | None = flag(None, "How pictures get that shape; center-crop if not given.", choices=TRANSFORMS)
    channels: int | None = flag(
        None, "1 for grey, 3 for RGB, 4 to keep transparency. Follows the pictures.", role="fixed"
    )
    padding: str | None = flag(None, "The colour of the borders that --transform=pad adds, such as black or #808080.")
    window: str | None = flag(
        None,
        "The values of black and white, such as 0,4095 for 12-bit scans, or auto.",
        demand=_window_demand,
        role="fixed",
    )
    bits: int | None = key(None, "8 or 16 bits of each value. Follows the pictures.", role="fixed")
    fps: float | None = flag(None, "How many frames to take from each second of video.", positive=True)
    dedupe: bool = flag(False, "Leave out pictures that repeat another, or nearly do.")
    cond: bool = flag(
        False, "Learn the labels: those in dataset.json or labels.csv, or the folders' names.", role="fixed"
    )
    labels: str | None = flag(None, "A table of labels to learn (CSV, TSV or JSON lines), or 'folders'.")
    label_columns: list[str] | None = flag(
        None, "The table's columns to use, such as sex,age. Add :class or :number to set a kind.", role="fixed"
    )
    label_rules: int = key(
        2, "1 takes the topmost folders for classes, in the order of text.", least=1, most=2, role="fixed"
    )
    mirror: bool = flag(False, "Add each picture's mirror image.")
    subset: int | None = flag(None, "Use only this many pictures, chosen by the seed.", least=1)
    workers: int = flag(
        DERIVED,
        "Processes that load images: 3 on CUDA, else none.",
        least=0,
        limit=_limits.WORKERS,
        role="circumstance",
    )


@dataclass(frozen=True, kw_only=True)
class Networks:
    """What the generator and the discriminator share."""

    cbase: int = flag(DERIVED, "Width of the networks: channels times resolution.", least=1, role="fixed")
    cmax: int = flag(512, "The most channels in any layer.", least=1, role="fixed")
    fp32: bool = flag(False, "Build networks without half-precision layers or their clamps.", role="fixed")
    nhwc: bool = flag(False, "Use channels-last layout in StyleGAN2 even on a GPU without tensor cores.", role="fixed")
    edition: str = key("stylegan3", "Whose conventions apply.", choices=("stylegan3", "stylegan2-ada"), role="fixed")


@dataclass(frozen=True, kw_only=True)
class Generator:
    """The generator and its moving average."""

    generator: str = key("stylegan2", "The kind of generator.", choices=tuple(FAMILIES), role="fixed")
    map_depth: int = flag(2, "Layers in the mapping network.", least=1, limit=_limits.DEPTH, role="fixed")
    z_dim: int = key(512, "Length of the latent z.", least=1, limit=_limits.WIDTH, role="fixed")
    map_lr: float | None = key(
        None, "The mapping network's share of the learning rate; 0.01 if not given.", positive=True, role="fixed"
    )
    w_dim: int = key(512, "Length of the style vector w.", least=1, limit=_limits.WIDTH, role="fixed")
    g_architecture: str | None = key(
        None, "How StyleGAN2's blocks connect; skip if not given.", choices=ARCHITECTURES, role="fixed"
    )
    g_layers: int | None = key(None, "StyleGAN3's depth; 14 if not given.", least=3, limit=_limits.DEPTH, role="fixed")
    g_class: Code | None = key(None, "A generator class of your own.", demand=class_demand, role="fixed")
    g_args: dict[str, Any] | None = key(None, "More keywords for the generator's constructor.", role="fixed")
    freezeg: int = flag(0, "Freeze this many of the generator's first convolutions.", least=0, role="fixed")
    freezem: bool = flag(False, "Freeze the mapping network.", role="fixed")
    ema_kimg: float = key(DERIVED, "Half-life of the averaged generator; 10 * batch / 32 if not given.", least=0)
    ema_rampup: float = key(0.05, "That half-life is at most this share of the run so far; 0 for no limit.", least=0)


@dataclass(frozen=True, kw_only=True)
class Discriminator:
    """The discriminator."""

    mbstd_group: int = flag(DERIVED, "Images that D compares to judge their variety.", least=1, role="fixed")
    freezed: int = flag(0, "Freeze this many of the discriminator's first layers.", least=0, role="fixed")
    d_architecture: str | None = key(
        None, "How D's blocks connect; resnet if not given.", choices=ARCHITECTURES, role="fixed"
    )
    d_class: Code | None = key(None, "A discriminator class of your own.", demand=class_demand, role="fixed")
    d_args: dict[str, Any] | None = key(None, "More keywords for the discriminator's constructor.", role="fixed")


@dataclass(frozen=True, kw_only=True)
class Loss:
    """What the networks minimise."""

    gamma: float = flag(DERIVED, "Weight of the R1 penalty. Follows the resolution and the batch.", least=0)
    gamma_scale: float = key(0.0002, "Unless gamma is given, it is this times pixels per image over batch.", least=0)
    pl_weight: float = key(0, "Weight of the path-length penalty.", least=0)
    style_mixing_prob: float = key(0, "Share of batches that mix the styles of two latents.", least=0, most=1)
    blur_init_sigma: float | None = key(
        None, "How much D's input is blurred at first, in pixels.", least=0, limit=_limits.BLUR
    )
    blur_fade_kimg: float | None = key(None, "When that blur is gone; 200 * batch / 32 if not given.", least=0)
    loss_class: Code | None = key(None, "A loss class of your own.", demand=class_demand, role="fixed")
    loss_args: dict[str, Any] | None = key(None, "More keywords for the loss's constructor.")
    loss_terms: list[Any] | None = key(None, "Terms to add to the loss.", demand=terms_demand, role="fixed")


@dataclass(frozen=True, kw_only=True)
class Methods:
    """Ways to learn more from few pictures in little time. They are in `training/methods`."""

    critic: str = flag("none", "Also judge by this pretrained network's features.", choices=CRITICS, role="fixed")
    critic_only: bool = flag(False, "Train against --critic alone, and leave the discriminator out.", role="fixed")
    critic_weight: float = flag(1, "Weight of --critic in the generator's loss.", positive=True)
    critic_augment: str = key("", "Some of color,translation,cutout, for what the critic sees.", role="fixed")
    critic_warmup: float = key(0.2, "Share of the critic's time in which only moments are matched.", least=0, most=1)
    moment_weight: float = key(5, "Weight of matching the mean and covariance of the critic's features.", least=0)
    fit_first: float = flag(
        0, "Share of the run in which the generator only learns to draw the pictures.", least=0, most=1, role="fixed"
    )
    fit_jitter: float = key(0.3, "How much noise is in a picture's latent while it is fitted.", least=0, most=1)
    fit_snap: float = key(0, "The last share of fitting, in which each latent is sent to one picture.", least=0, most=1)
    anchor: float = flag(0, "Weight that keeps each sample near the layout of one picture.", least=0, role="fixed")
    share_fakes: bool = flag(False, "Show the discriminator the images of the generator's own step, to save time.")
    phase_in_labels: bool = flag(False, "Bring the labels in during the second quarter of the run.")

    @property
    def follow_the_clock(self) -> bool:
        """Whether any method in use has stages."""
        return bool(self.critic != "none" or self.fit_first or self.phase_in_labels)

    @property
    def trains_discriminator(self) -> bool:
        """False for a run that trains against a critic alone, or that only fits the generator to the pictures."""
        return not self.critic_only and self.fit_first < 1


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """What is done to images before the discriminator sees them."""

    aug: str = flag("ada", "Augmentation: adaptive, of fixed strength, or none.", choices=("ada", "fixed", "noaug"))
    p: float | None = flag(None, "The strength for --aug=fixed.", least=0, most=1)
    target: float | None = flag(None, "How sure of the reals --aug=ada lets D be; 0.6 if not given.", least=0, most=1)
    augpipe: str | None = flag(None, "Which transforms to use; bgc if not given.", choices=tuple(PIPELINES))
    diffaugment: str = flag("", "Some of color,translation,cutout. It replaces ADA unless --aug is given too.")
    ada_kimg: float = key(500, "In how many kimg adaptive augmentation can reach full strength.", positive=True)
    ada_interval: int = 4  # Steps between two adjustments of the strength.


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """How the networks learn."""

    glr: float = flag(DERIVED, "The generator's learning rate.", least=0)
    dlr: float = flag(DERIVED, "The discriminator's learning rate.", least=0)
    g_optimizer: str = flag("adam", "The generator's optimiser.", choices=("adam", "muon"), role="fixed")
    lr_decay: float = flag(0, "Share of the run, at its end, in which the generator's rate falls.", least=0, most=1)
    g_reg_interval: int = key(0, "Steps between path-length penalties; 0 joins it to the main loss.", least=0)
    d_reg_interval: int = key(16, "Steps between R1 penalties; 0 joins it to the main loss.", least=0)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How many images a run sees, and how many at a time."""

    kimg: float = flag(
        25000, "How many thousand real images to show.", positive=True, limit=_limits.DURATION, role="circumstance"
    )
    minutes: float | None = flag(
        None, "Train for this long, with schedules to fit.", positive=True, limit=_limits.DURATION, role="circumstance"
    )
    batch: int = flag(
        DERIVED, "Images per step in all. 32 for StyleGAN3, else follows the resolution.", least=1, limit=_limits.BATCH
    )
    batch_gpu: int = flag(
        DERIVED,
        "Images that a device takes at once. Follows its free memory.",
        least=1,
        limit=_limits.BATCH,
        role="circumstance",
    )
    fit_batch_gpu: bool = False  # Take as many at once as fit in memory. batch_gpu then only sets the gradient's scale.


@dataclass(frozen=True, kw_only=True)
class Reporting:
    """What a run shows, measures and saves."""

    tick: float = flag(
        4, "Thousands of images between status lines.", positive=True, limit=_limits.DURATION, role="circumstance"
    )
    snap: int = flag(50, "Ticks between snapshots.", least=1, role="circumstance")
    keep: int | None = flag(
        None,
        "Keep only the newest so many snapshots, and the pictures that go with them.",
        least=1,
        role="circumstance",
    )
    checkpoint_minutes: float = flag(
        15,
        "Minutes between checkpoints, besides those at snapshots.",
        positive=True,
        limit=_limits.DURATION,
        role="circumstance",
    )
    metrics: list[str] = flag(
        DERIVED, "Names with commas, or none. fid50k_full on CUDA, else fd_resnet18.", role="circumstance"
    )
    metric_samples: int | None = flag(
        None,
        "Pictures that a metric generates, if not its own count.",
        least=10,
        limit=_limits.METRIC_SAMPLES,
        role="circumstance",
    )
    log_to: list[str] | None = flag(None, "Also report to these trackers.", choices=TRACKERS, role="circumstance")
    grid: int | None = key(
        None, "Columns and rows of the sample sheets; up to 32 if not given.", least=1, role="circumstance"
    )
    showcase: bool = key(False, "At the end, write enlarged samples and a short morph.", role="circumstance")
    verbose: bool = False  # Whether the details that go to the log are printed too.
    grid_rows: int | None = None  # If not as many as the columns.
    grid_snap: int | None = None  # Ticks between grids, if not `snap`. For both, 0 is never.


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where a run computes, and in what precision."""

    device: str = flag("auto", "auto, cpu, cuda or mps.", role="circumstance")
    gpus: int = flag(
        1,
        "Processes to train in, each with a GPU or a share of the CPU.",
        least=1,
        limit=_limits.PROCESSES,
        role="circumstance",
    )
    timeout: float = flag(
        30,
        "Minutes that those processes wait for each other.",
        positive=True,
        limit=_limits.TIMEOUT_MINUTES,
        role="circumstance",
    )
    precision: str = flag(
        "auto", "auto is mixed fp16 on CUDA, and fp32 elsewhere.", choices=PRECISIONS, role="circumstance"
    )
    allow_tf32: bool = flag(False, "Let float32 layers use tensor cores.", role="circumstance")
    nobench: bool = flag(False, "Do not let cuDNN time its algorithms.", role="circumstance")
    cuda_graphs: bool | None = flag(
        None, "Replay the loss phases as CUDA graphs. On by default on an NVIDIA GPU.", role="circumstance"
    )
