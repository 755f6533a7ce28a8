"""The reference's description of a run: the keywords of `training_loop`. `translation` turns it into a `Config`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from training.config._config import Keywords, check_batch


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Each `*_kwargs` but the data loader's names its class in `class_name`. A kimg is 1000 real images."""

    run_dir: str = "."
    training_set_kwargs: Keywords = field(default_factory=dict)
    data_loader_kwargs: Keywords = field(default_factory=dict)
    G_kwargs: Keywords = field(default_factory=dict)
    D_kwargs: Keywords = field(default_factory=dict)
    G_opt_kwargs: Keywords = field(default_factory=dict)
    D_opt_kwargs: Keywords = field(default_factory=dict)
    loss_kwargs: Keywords = field(default_factory=dict)
    metrics: Sequence[str] = ()
    metric_samples: int | None = None  # None leaves each metric its own count.
    random_seed: int = 0

    device: str = "auto"
    precision: str = "auto"
    allow_tf32: bool = False
    cudnn_benchmark: bool = True
    cuda_graphs: bool | None = None  # None uses them wherever they work.
    num_gpus: int = 1  # The number of processes, on any kind of device.
    rank: int = 0
    timeout_minutes: float = 30  # How long ranks wait for each other, if training.launch joins them.
    batch_size: int = 4  # Images per step, over all processes.
    batch_gpu: int = 4  # Images that a process takes at once. Accumulated gradients are summed, not averaged.
    fit_batch_gpu: bool = False  # Take as many at once as fit in memory. batch_gpu then only sets the gradient's scale.

    G_reg_interval: int | None = None  # Steps between regularisations; None makes them part of the main loss.
    D_reg_interval: int | None = 16
    ema_kimg: float = 10  # Half-life of G_ema.
    ema_rampup: float | None = 0.05  # The half-life is at most this share of the images seen.

    augment_kwargs: Keywords | None = None
    augment_p: float = 0
    ada_target: float | None = None  # None keeps p fixed.
    ada_interval: int = 4
    ada_kimg: float = 500  # In how many kimg p can go from 0 to 1.

    total_kimg: float = 25000
    kimg_per_tick: float = 4
    image_snapshot_ticks: int | None = 50
    network_snapshot_ticks: int | None = 50
    keep_snapshots: int | None = None  # How many of the newest to keep; None keeps all.
    checkpoint_minutes: float = 15  # A checkpoint is also saved with each snapshot.
    carry_on: bool = False  # Resume from the checkpoint in run_dir, if there is one.
    grid_size: Sequence[int] | None = None  # Columns and rows; None fills an 8K screen.
    resume_pkl: str | None = None
    resume_kimg: float = 0
    freeze_mapping: bool = False
    freeze_G_layers: int = 0
    settings: Keywords = field(default_factory=dict)  # Those that have no key above, such as `loss_terms`.

    abort_fn: Callable[[], bool] | None = None  # Called once per tick. True ends the run.
    progress_fn: Callable[[int, float], None] | None = None  # Called with (kimg, total_kimg) before each tick.

    def __post_init__(self) -> None:
        check_batch(self.batch_size, self.batch_gpu, self.num_gpus)

    @property
    def batch_per_rank(self) -> int:
        return self.batch_size // self.num_gpus
