"""Every setting, by the part of a run that it belongs to.

To add one, declare a field here and read it where it matters, as in `trainer.config.schedule.kimg`. The flag, the key
of config files, the keyword of `stylegan.train`, the checks and the record for resuming all follow from the field.
Names are unique across sections. Fields that are neither a `flag` nor a `key` are internal.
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

    cfg: str = flag("auto", "The preset that supplies every setting that is not given.", role="fixed")
    outdir: str = flag(
        "training-runs", "The folder in which each run gets a numbered folder of its own.", role="circumstance"
    )
    desc: str | None = flag(None, "Text to add to the name of the run's folder.", role="fixed")
    resume: str | None = flag(
        None, "A run's folder, to resume that run, or a model (a file, URL or published name), to fine-tune it."
    )
    seed: int = flag(
        0,
        "The random seed for the initial weights, the order of the data and everything else.",
        least=0,
        most=_limits.SEED,
        role="fixed",
    )
    resume_kimg: float = 0  # The count of images to start from.


@dataclass(frozen=True, kw_only=True)
class Data:
    """The real images."""

    data: str | None = flag(
        None, "The training images: a folder, archive, .npy file or URL, or 'demo' for the built-in emoji faces."
    )
    resolution: int | str | None = flag(
        None,
        "The size to train at, such as 256 or 640x384. The default depends on the images.",
        demand=_size_demand,
        role="fixed",
    )
    transform: str | None = flag(
        None, "How images are brought to that size. The default is center-crop.", choices=TRANSFORMS
    )
    channels: int | None = flag(
        None, "1 for grey, 3 for RGB, or 4 to keep transparency. The default depends on the images.", role="fixed"
    )
    padding: str | None = flag(None, "The colour of the borders that --transform=pad adds, such as black or #808080.")
    window: str | None = flag(
        None,
        "The pixel values that become black and white, such as 0,4095 for 12-bit scans, or auto to measure them.",
        demand=_window_demand,
        role="fixed",
    )
    bits: int | None = key(
        None, "Whether 8 or 16 bits of each value are kept. The default depends on the images.", role="fixed"
    )
    fps: float | None = flag(None, "How many frames to take from each second of video.", positive=True)
    dedupe: bool = flag(False, "Leave out duplicates and near-duplicates.")
    cond: bool = flag(
        False,
        "Train a conditional model on the labels in dataset.json or labels.csv, or on the folders' names.",
        role="fixed",
    )
    labels: str | None = flag(
        None, "A table of labels (CSV, TSV or JSON lines), or 'folders' for the folders' names. It implies --cond=1."
    )
    label_columns: list[str] | None = flag(
        None,
        "The table's columns to use, such as sex,age. Add :class or :number to a name to say how it is read.",
        role="fixed",
    )
    label_rules: int = key(
        2,
        "With 1, the topmost folders are the classes, and their names are sorted as plain text, as in earlier runs.",
        least=1,
        most=2,
        role="fixed",
    )
    mirror: bool = flag(False, "Double the data by adding each image's left-right mirror image.")
    subset: int | None = flag(None, "Use only this many images, chosen by the seed.", least=1)
    workers: int = flag(
        DERIVED,
        "The number of processes that load images. The default is 3 on CUDA, and 0 elsewhere.",
        least=0,
        limit=_limits.WORKERS,
        role="circumstance",
    )


@dataclass(frozen=True, kw_only=True)
class Networks:
    """What the generator and the discriminator share."""

    cbase: int = flag(
        DERIVED,
        "The width of the networks: a layer has this many channels divided by its resolution. The default "
        "depends on the resolution.",
        least=1,
        role="fixed",
    )
    cmax: int = flag(512, "The largest number of channels in any layer.", least=1, role="fixed")
    fp32: bool = flag(False, "Build networks without half-precision layers or their clamps.", role="fixed")
    nhwc: bool = flag(False, "Use channels-last layout in StyleGAN2 even on a GPU without tensor cores.", role="fixed")
    edition: str = key(
        "stylegan3",
        "Which of NVIDIA's releases supplies the defaults and conventions.",
        choices=("stylegan3", "stylegan2-ada"),
        role="fixed",
    )


@dataclass(frozen=True, kw_only=True)
class Generator:
    """The generator and its moving average."""

    generator: str = key("stylegan2", "The kind of generator.", choices=tuple(FAMILIES), role="fixed")
    map_depth: int = flag(2, "The number of layers in the mapping network.", least=1, limit=_limits.DEPTH, role="fixed")
    z_dim: int = key(512, "The length of the latent z.", least=1, limit=_limits.WIDTH, role="fixed")
    map_lr: float | None = key(
        None, "The learning-rate multiplier of the mapping network. The default is 0.01.", positive=True, role="fixed"
    )
    w_dim: int = key(512, "The length of the style vector w.", least=1, limit=_limits.WIDTH, role="fixed")
    g_architecture: str | None = key(
        None,
        "How the blocks of a StyleGAN2 generator are connected. The default is skip.",
        choices=ARCHITECTURES,
        role="fixed",
    )
    g_layers: int | None = key(
        None,
        "The number of layers in a StyleGAN3 generator. The default is 14.",
        least=3,
        limit=_limits.DEPTH,
        role="fixed",
    )
    g_class: Code | None = key(None, "A generator class of your own.", demand=class_demand, role="fixed")
    g_args: dict[str, Any] | None = key(None, "Extra keyword arguments for the generator's constructor.", role="fixed")
    freezeg: int = flag(0, "Freeze this many of the generator's first convolutions.", least=0, role="fixed")
    freezem: bool = flag(False, "Freeze the mapping network.", role="fixed")
    ema_kimg: float = key(
        DERIVED, "The half-life of the generator's moving average, in kimg. The default is 10 * batch / 32.", least=0
    )
    ema_rampup: float = key(
        0.05, "Limit that half-life to this fraction of the images seen so far. 0 sets no limit.", least=0
    )


@dataclass(frozen=True, kw_only=True)
class Discriminator:
    """The discriminator."""

    mbstd_group: int = flag(
        DERIVED,
        "The group size of the discriminator's minibatch standard deviation layer. The default is 4 at most.",
        least=1,
        role="fixed",
    )
    freezed: int = flag(0, "Freeze this many of the discriminator's first layers.", least=0, role="fixed")
    d_architecture: str | None = key(
        None,
        "How the discriminator's blocks are connected. The default is resnet.",
        choices=ARCHITECTURES,
        role="fixed",
    )
    d_class: Code | None = key(None, "A discriminator class of your own.", demand=class_demand, role="fixed")
    d_args: dict[str, Any] | None = key(
        None, "Extra keyword arguments for the discriminator's constructor.", role="fixed"
    )


@dataclass(frozen=True, kw_only=True)
class Loss:
    """What the networks minimise."""

    gamma: float = flag(
        DERIVED, "The weight of the R1 penalty. The default depends on the resolution and the batch size.", least=0
    )
    gamma_scale: float = key(0.0002, "The default of gamma is gamma_scale * pixels per image / batch.", least=0)
    pl_weight: float = key(0, "The weight of the path-length penalty.", least=0)
    style_mixing_prob: float = key(0, "The probability that a batch mixes the styles of two latents.", least=0, most=1)
    blur_init_sigma: float | None = key(
        None, "How much the discriminator's input is blurred at the start, in pixels.", least=0, limit=_limits.BLUR
    )
    blur_fade_kimg: float | None = key(
        None, "After how many kimg that blur is gone. The default is 200 * batch / 32.", least=0
    )
    loss_class: Code | None = key(None, "A loss class of your own.", demand=class_demand, role="fixed")
    loss_args: dict[str, Any] | None = key(None, "Extra keyword arguments for the loss's constructor.")
    loss_terms: list[Any] | None = key(None, "Terms of your own to add to the loss.", demand=terms_demand, role="fixed")


@dataclass(frozen=True, kw_only=True)
class Methods:
    """Ways to learn more from few images in little time. They are in `training/methods`."""

    critic: str = flag(
        "none",
        "Also train against a critic that judges the features of this pretrained network.",
        choices=CRITICS,
        role="fixed",
    )
    critic_only: bool = flag(False, "Train against --critic alone, and leave the discriminator out.", role="fixed")
    critic_weight: float = flag(1, "The weight of --critic in the generator's loss.", positive=True)
    critic_augment: str = key("", "DiffAugment for the critic's input: some of color,translation,cutout.", role="fixed")
    critic_warmup: float = key(
        0.2, "The first fraction of the critic's time, in which only feature moments are matched.", least=0, most=1
    )
    moment_weight: float = key(5, "The weight of matching the mean and covariance of the critic's features.", least=0)
    fit_first: float = flag(
        0,
        "The first fraction of the run, in which the generator only learns to reconstruct the training images.",
        least=0,
        most=1,
        role="fixed",
    )
    fit_jitter: float = key(
        0.3, "How much noise is added to an image's latent during that reconstruction.", least=0, most=1
    )
    fit_snap: float = key(
        0,
        "The last fraction of that stage, in which every latent learns to map to exactly one image.",
        least=0,
        most=1,
    )
    anchor: float = flag(
        0,
        "The weight of a loss that keeps each sample close to the layout of one training image.",
        least=0,
        role="fixed",
    )
    share_fakes: bool = flag(
        False, "Reuse the images of the generator's step in the discriminator's step, which saves time."
    )
    phase_in_labels: bool = flag(
        False, "Start without the labels, and fade them in during the second quarter of the run."
    )

    @property
    def follow_the_clock(self) -> bool:
        """Whether any method in use has stages, and so depends on the progress of the run."""
        return bool(self.critic != "none" or self.fit_first or self.phase_in_labels)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """What is done to images before the discriminator sees them."""

    aug: str = flag(
        "ada",
        "The discriminator's augmentation: adaptive (ADA), with a fixed probability, or none.",
        choices=("ada", "fixed", "noaug"),
    )
    p: float | None = flag(None, "The augmentation probability for --aug=fixed.", least=0, most=1)
    target: float | None = flag(
        None,
        "ADA's target for the mean sign of the discriminator's scores on real images. The default is 0.6.",
        least=0,
        most=1,
    )
    augpipe: str | None = flag(
        None,
        "Which augmentations to use. The default is bgc: pixel blitting, geometry and colour.",
        choices=tuple(PIPELINES),
    )
    diffaugment: str = flag(
        "", "Use DiffAugment with some of color,translation,cutout. It replaces ADA unless --aug is given too."
    )
    ada_kimg: float = key(500, "In how many kimg ADA can raise its probability from 0 to 1.", positive=True)
    ada_interval: int = 4  # Steps between two adjustments of the probability.


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """How the networks learn."""

    glr: float = flag(DERIVED, "The generator's learning rate. The default depends on the resolution.", least=0)
    dlr: float = flag(DERIVED, "The discriminator's learning rate. The default depends on the resolution.", least=0)
    g_optimizer: str = flag("adam", "The generator's optimiser.", choices=("adam", "muon"), role="fixed")
    lr_decay: float = flag(
        0, "The last fraction of the run, in which the generator's learning rate falls to nearly 0.", least=0, most=1
    )
    g_reg_interval: int = key(
        0, "Apply the path-length penalty once in this many steps. 0 adds it to the main loss.", least=0
    )
    d_reg_interval: int = key(16, "Apply the R1 penalty once in this many steps. 0 adds it to the main loss.", least=0)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How many images a run sees, and how many at a time."""

    kimg: float = flag(
        25000,
        "The length of the run, in thousands of real images shown to the discriminator.",
        positive=True,
        limit=_limits.DURATION,
        role="circumstance",
    )
    minutes: float | None = flag(
        None,
        "Train for this many minutes, with the schedules fitted to that time.",
        positive=True,
        limit=_limits.DURATION,
        role="circumstance",
    )
    batch: int = flag(
        DERIVED,
        "The batch size over all devices. The default is 32 for StyleGAN3, and otherwise depends on the resolution.",
        least=1,
        limit=_limits.BATCH,
    )
    batch_gpu: int = flag(
        DERIVED,
        "How many images a device takes at once; the rest of its batch uses gradient accumulation. The default "
        "depends on its free memory.",
        least=1,
        limit=_limits.BATCH,
        role="circumstance",
    )
    fit_batch_gpu: bool = False  # Take as many at once as fit in memory. batch_gpu then only sets the gradient's scale.


@dataclass(frozen=True, kw_only=True)
class Reporting:
    """What a run shows, measures and saves."""

    tick: float = flag(
        4,
        "The length of a tick, in kimg. Each tick prints a status line.",
        positive=True,
        limit=_limits.DURATION,
        role="circumstance",
    )
    snap: int = flag(50, "The number of ticks between snapshots and sample grids.", least=1, role="circumstance")
    keep: int | None = flag(
        None,
        "Keep only this many of the newest snapshots, and their sample grids.",
        least=1,
        role="circumstance",
    )
    checkpoint_minutes: float = flag(
        15,
        "The minutes between checkpoints. One is also saved with each snapshot.",
        positive=True,
        limit=_limits.DURATION,
        role="circumstance",
    )
    metrics: list[str] = flag(
        DERIVED,
        "The metrics to compute for each snapshot, separated by commas, or none. The default is fid50k_full on "
        "CUDA, and fd_resnet18 elsewhere.",
        role="circumstance",
    )
    metric_samples: int | None = flag(
        None,
        "How many images a metric generates. By default each metric uses its standard number.",
        least=10,
        limit=_limits.METRIC_SAMPLES,
        role="circumstance",
    )
    log_to: list[str] | None = flag(
        None, "Also report to these experiment trackers.", choices=TRACKERS, role="circumstance"
    )
    grid: int | None = key(
        None,
        "The number of columns and rows in the sample grids. The default is up to 32.",
        least=1,
        role="circumstance",
    )
    showcase: bool = key(False, "At the end, write enlarged samples and a short animation.", role="circumstance")
    verbose: bool = False  # Whether the details that go to the log are printed too.
    grid_rows: int | None = None  # The number of rows, if it differs from that of the columns.
    grid_snap: int | None = None  # Ticks between grids, if that differs from `snap`. For both, 0 means never.


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where a run computes, and in what precision."""

    device: str = flag(
        "auto", "The device: cpu, cuda, mps, or auto for the fastest that is available.", role="circumstance"
    )
    gpus: int = flag(
        1,
        "The number of processes to train in, each with a GPU or a share of the CPU.",
        least=1,
        limit=_limits.PROCESSES,
        role="circumstance",
    )
    timeout: float = flag(
        30,
        "How many minutes those processes wait for each other before they give up.",
        positive=True,
        limit=_limits.TIMEOUT_MINUTES,
        role="circumstance",
    )
    precision: str = flag(
        "auto",
        "The floating-point precision. auto means mixed fp16 on CUDA, and fp32 elsewhere.",
        choices=PRECISIONS,
        role="circumstance",
    )
    allow_tf32: bool = flag(
        False, "Let float32 layers use TF32 on tensor cores, which is faster but less exact.", role="circumstance"
    )
    nobench: bool = flag(False, "Do not let cuDNN benchmark its algorithms to choose the fastest.", role="circumstance")
    cuda_graphs: bool | None = flag(
        None, "Replay the loss phases as CUDA graphs. On by default on an NVIDIA GPU.", role="circumstance"
    )
