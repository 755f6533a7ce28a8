"""The state of a run, and the iteration that advances it."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from dnnlib.errors import UserError, first_line
from dnnlib.names import construct_class_by_name, import_from_working_directory
from dnnlib.notices import notify, notify_once
from stylegan.data.dataset import Dataset
from stylegan.devices import is_out_of_memory
from stylegan.formats.snapshot import NETWORKS, read_snapshot
from torch_utils import distributed, training_stats
from torch_utils.kernels import registry
from torch_utils.misc import params_and_buffers
from torch_utils.ops import conv2d_gradfix
from training.ada import AdaController
from training.graphs import PhaseGraphs
from training.loss import StyleGAN2Loss
from training.options import TrainingOptions
from training.phases import Phase, plan_phases
from training.transfer import learning_parameters, transfer_weights

_MOMENT_POWERS = {"exp_avg": 1, "exp_avg_sq": 2}


class OutOfMemory(UserError):
    """Not even one image fits."""


def build_networks(options: TrainingOptions, dataset: Dataset) -> tuple[Any, Any]:
    """A fresh G and D for this dataset."""
    if not all(kwargs["class_name"].startswith("training.") for kwargs in (options.G_kwargs, options.D_kwargs)):
        import_from_working_directory()
    shapes = {"c_dim": dataset.label_dim, "img_resolution": dataset.resolution, "img_channels": dataset.num_channels}
    G, D = (construct_class_by_name(**{**kwargs, **shapes}) for kwargs in (options.G_kwargs, options.D_kwargs))
    if names := getattr(dataset, "class_names", None):
        G.class_names = names
    return G, D


def _keep_freed_memory() -> None:
    """Small networks would spend part of each step on faulting in memory that the step before gave back.

    glibc keeps freed memory up to twice the size of the largest block, below 32 MB, that it has seen freed.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


class Trainer:
    """Owns the networks, optimisers, augmentation and counters. It reads no images and writes no files.

    `dataset` gives the networks their shapes and the fakes their labels. Randomness comes from PyTorch's global
    generators, which the trainer seeds, saves and restores.
    """

    def __init__(
        self, options: TrainingOptions, dataset: Dataset, device: torch.device, will_be_restored: bool = False
    ) -> None:
        self.options, self.dataset, self.device = options, dataset, device
        self._last_shortage = ""  # cuDNN has the same words for other faults, so the user may need to see them.
        self.iteration, self.nimg = 0, round(1000 * options.resume_kimg)
        self.micro_batch = options.batch_gpu  # Images taken at once. Any number gives the gradient the same scale.
        torch.manual_seed(options.random_seed * options.num_gpus + options.rank)
        torch.empty((), dtype=torch.int64).random_()  # The reference's loader takes this draw. Now the weights match.

        if device.type == "cpu":
            _keep_freed_memory()
        self.G, self.D = (net.train().to(device) for net in build_networks(options, dataset))
        G_learning = learning_parameters(self.G, options.freeze_mapping, options.freeze_G_layers)
        # A network of the user's own may come with frozen parts.
        G_learning, D_learning = ([p for p in part if p.requires_grad] for part in (G_learning, self.D.parameters()))
        self.G.requires_grad_(False)
        self.D.requires_grad_(False)
        self.G_ema = copy.deepcopy(self.G).eval()
        self._averaged_parameters = list(self.G_ema.parameters()), list(self.G.parameters())
        if options.resume_pkl is not None and options.rank == 0 and not will_be_restored:
            transfer_weights(read_snapshot(options.resume_pkl), self.G, self.D, self.G_ema)
        distributed.from_all(None, "all ranks to have their data and networks", patiently=True)
        distributed.broadcast_(tensor for name in NETWORKS for tensor in params_and_buffers(getattr(self, name)))

        self.augment_pipe, self.ada = None, None
        if options.augment_kwargs is not None and (options.augment_p or options.ada_target is not None):
            self.augment_pipe = construct_class_by_name(**options.augment_kwargs).requires_grad_(False).to(device)
            self.augment_pipe.p.fill_(options.augment_p)
            if options.ada_target is not None:
                step = options.batch_size * options.ada_interval / (1000 * options.ada_kimg)
                self.ada = AdaController(options.ada_target, step).to(device)

        players = {"G": self.G, "D": self.D, "augment_pipe": self.augment_pipe}
        self.loss = construct_class_by_name(device=device, **players, **options.loss_kwargs)
        self.graphs, self._was_blurring = self._choose_graphs(), False
        self.phases = [
            *plan_phases("G", G_learning, options.G_opt_kwargs, options.G_reg_interval),
            *plan_phases("D", D_learning, options.D_opt_kwargs, options.D_reg_interval),
        ]

    def _choose_graphs(self) -> PhaseGraphs | None:
        wanted = self.options.cuda_graphs
        if not (self.device.type == "cuda" and not torch.version.hip if wanted is None else wanted):
            return None
        if type(self.loss) is StyleGAN2Loss:
            return PhaseGraphs()
        reason = "CUDA graphs cannot know when a loss of your own changes its course"
        if wanted:
            raise UserError(f"{reason}. Leave them off.")
        notify_once(f"Note: {reason}, so training goes on without them.")
        return None

    def step(self, real_img: Tensor, real_c: Tensor) -> None:
        """One iteration on this rank's share of a batch: images in [-1, 1] and their labels, on the device."""
        if len(real_img) != self.options.batch_per_rank:
            raise ValueError(f"a step takes {self.options.batch_per_rank} images, not {len(real_img)}")
        if self.graphs:
            self._prepare_graphs(self.graphs, real_img, real_c)
        with self.ada.listening() if self.ada else contextlib.nullcontext():
            for phase in self.phases:
                if self.iteration % phase.interval == 0:
                    self._run(phase, real_img, real_c)
        self._update_ema()
        self.iteration += 1
        self.nimg += self.options.batch_size
        if self.ada and self.augment_pipe and self.iteration % self.options.ada_interval == 0:
            self.ada.adjust(self.augment_pipe.p)

    def draw_inputs(self, count: int) -> tuple[Tensor, Tensor]:
        """Latents, and the labels of random dataset items."""
        z = torch.randn(count, self.G.z_dim, device=self.device)
        if not self.dataset.has_labels:
            return z, z.new_zeros(count, 0)
        labels = [self.dataset.get_label(index) for index in torch.randint(len(self.dataset), (count,)).tolist()]
        c = torch.from_numpy(np.stack(labels))  # Only a copy from pinned memory is sure not to wait.
        return z, (c.pin_memory() if z.is_cuda else c).to(self.device, non_blocking=z.is_cuda)

    def _prepare_graphs(self, graphs: PhaseGraphs, real_img: Tensor, real_c: Tensor) -> None:
        is_blurring = graphs.is_wanted and self.loss.hold_blur(self.nimg)
        if is_blurring != self._was_blurring:
            graphs.clear()
        self._was_blurring = is_blurring
        if graphs.needs_recording():
            with self.undisturbed():
                inputs = real_img, real_c, *self.draw_inputs(len(real_img))
            players = [player for player in (self.G, self.D, self.augment_pipe, self.loss) if player is not None]
            graphs.record(self.phases, inputs, self._run_rounds, players, self._rehearsal)

    @contextlib.contextmanager
    def _rehearsal(self) -> Iterator[list[Tensor]]:
        """Gives the tensors that a phase may update. After the block, they and the random state are as they were."""
        running = [*self._running_buffers().values(), self.loss.pl_mean]
        before, random = [tensor.clone() for tensor in running], self._random_state()
        try:
            yield running
        finally:
            for tensor, saved in zip(running, before, strict=True):
                tensor.copy_(saved)
            self._set_random_state(random)

    def _run(self, phase: Phase, real_img: Tensor, real_c: Tensor) -> None:
        inputs = real_img, real_c, *self.draw_inputs(len(real_img))
        with phase.learning():
            while (loss := self._accumulate(phase, inputs)) is None:
                self._halve_micro_batch(phase)
            # A spoilt gradient comes back as zeros, and Adam without momentum then leaves the weights as they are.
            phase.skips.note(
                distributed.average_gradients(phase.parameters, loss=loss, what=f"{phase.name}'s gradients")
            )
            phase.optimizer.step()

    def _accumulate(self, phase: Phase, inputs: tuple[Tensor, ...]) -> Tensor | None:
        """The sum of the losses that were reported, or `None` if memory ran out."""
        losses = [inputs[0].new_zeros(1)]
        try:
            with contextlib.ExitStack() as watching:
                for term in ("loss", "reg"):
                    watching.enter_context(training_stats.watch(f"Loss/{phase.name[0]}/{term}", losses.append))
                if self.graphs:
                    self.graphs.run(phase, inputs, self._run_rounds)
                else:
                    self._run_rounds(phase, inputs)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            self._last_shortage = first_line(error)[:200]
            return None
        return torch.cat(losses).sum()

    def _run_rounds(self, phase: Phase, inputs: tuple[Tensor, ...]) -> None:
        is_stock = type(self.loss) is StyleGAN2Loss
        # Only second derivatives on an accelerator gain from gradfix. Anywhere else it costs time on the host.
        wants_gradfix = self.device.type != "cpu" and (not is_stock or self.loss.differentiates_twice(phase.name))
        with (
            conv2d_gradfix.enable(wants_gradfix),
            registry.direct_calls() if is_stock else contextlib.nullcontext(),
            torch.autograd.set_multithreading_enabled(False),  # With one device, a second thread only adds handovers.
        ):
            for part in zip(*(tensor.split(self.micro_batch) for tensor in inputs), strict=True):
                named = dict(zip(("real_img", "real_c", "gen_z", "gen_c"), part, strict=True))
                gain = phase.interval * len(part[0]) / self.options.batch_gpu  # Whole rounds count in full.
                self.loss.accumulate_gradients(phase=phase.name, **named, gain=gain, cur_nimg=self.nimg)

    def _halve_micro_batch(self, phase: Phase) -> None:
        if self.micro_batch == 1:
            raise OutOfMemory(
                f"Out of memory in {phase.name}, even with one image at a time. Close other programs that use the "
                f"device, or start again with a lower --resolution or --cbase. PyTorch said: {self._last_shortage}"
            )
        self.micro_batch = (self.micro_batch + 1) // 2
        if self.graphs:
            self.graphs.retry_with_less()
        for parameter in phase.parameters:
            parameter.grad = None
        notify(f"Warning: out of memory in {phase.name}. Going on with {self.micro_batch} images at a time.")

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Inside the block, networks can be run without changing the course of training."""
        random, was_training = self._random_state(), self.D.training
        self.D.eval()
        try:
            yield
        finally:
            self.D.train(was_training)
            self._set_random_state(random)

    def peak_bytes(self) -> int:
        """The most GPU memory in use since PyTorch's peak was reset. Replays count, although they allocate nothing."""
        if self.device.type != "cuda":
            return 0
        replaying = torch.cuda.memory_allocated(self.device) + (self.graphs.working_bytes if self.graphs else 0)
        return max(torch.cuda.max_memory_allocated(self.device), replaying)

    def release_memory(self) -> None:
        """Give back what CUDA graphs hold between steps, for other work. The next step records them again."""
        if self.graphs:
            self.graphs.clear()

    def _update_ema(self) -> None:
        half_life = 1000 * self.options.ema_kimg
        if self.options.ema_rampup is not None:
            half_life = min(half_life, self.nimg * self.options.ema_rampup)
        decay = 0.5 ** (self.options.batch_size / half_life) if half_life else 0.0
        get_ema_multi_avg_fn(decay)(*self._averaged_parameters, None)
        # Buffers are copied. An average with no decay does that in one launch, but only for floats.
        pairs = list(zip(self.G_ema.buffers(), self.G.buffers(), strict=True))
        if floats := [pair for pair in pairs if pair[0].is_floating_point()]:
            get_ema_multi_avg_fn(0.0)([average for average, _ in floats], [current for _, current in floats], None)
        for average, current in pairs:
            if not average.is_floating_point():
                average.copy_(current)

    @property
    def is_done(self) -> bool:
        return self.nimg >= round(1000 * self.options.total_kimg)

    @property
    def augment_p(self) -> float:
        return 0.0 if self.augment_pipe is None else self.augment_pipe.p.item()

    def snapshot(self) -> dict[str, Any]:
        """What `write_snapshot` takes: enough to share the networks, too little to carry on training."""
        modules = {name: getattr(self, name) for name in (*NETWORKS, "augment_pipe")}
        return {**modules, "training_set_kwargs": dict(self.options.training_set_kwargs)}

    def state_dict(self) -> dict[str, Any]:
        """All that this rank's next steps depend on, but for the data. Tensors are shared, not copied."""
        return self.shared_state() | self.own_state()

    def shared_state(self) -> dict[str, Any]:
        """What is the same on all ranks."""
        modules = {name: getattr(self, name) for name in (*NETWORKS, "augment_pipe")}
        return {
            **{name: module.state_dict() for name, module in modules.items() if module is not None},
            **{name: optimizer.state_dict()["state"] for name, optimizer in self._optimizers().items()},
            "iteration": self.iteration,
            "nimg": self.nimg,
            "rounds": self._rounds,
        }

    def own_state(self) -> dict[str, Any]:
        """What follows from this rank's own samples."""
        return {
            "buffers": self._running_buffers(),
            "pl_mean": getattr(self.loss, "pl_mean", None),
            "random": self._random_state(),
            "micro_batch": self.micro_batch,
            **({"ada": self.ada.state_dict()} if self.ada else {}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The options stay this trainer's own, so a run can go on with other rates or another augmentation."""
        for name in NETWORKS:
            getattr(self, name).load_state_dict(state[name])
        for name, buffer in self._running_buffers().items():
            buffer.copy_(state["buffers"][name])
        for name, optimizer in self._optimizers().items():
            moments = copy.deepcopy(state[name])  # The optimiser would keep these tensors, and change them.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
            growth = self._rounds / state["rounds"]  # Rounds are summed, so their number scales the gradient.
            for kept in optimizer.state.values():
                for key in kept.keys() & _MOMENT_POWERS.keys():
                    kept[key].mul_(growth ** _MOMENT_POWERS[key])
        if self.ada and self.augment_pipe and "augment_pipe" in state:
            self.augment_pipe.p.copy_(state["augment_pipe"]["p"])
            self.ada.load_state_dict(state.get("ada") or self.ada.state_dict())
        self.iteration, self.nimg = state["iteration"], state["nimg"]
        if self.options.fit_batch_gpu:  # It was fitted when the run began. Another would draw other random numbers.
            self.micro_batch = min(state.get("micro_batch", self.micro_batch), self.options.batch_per_rank)
        if state["pl_mean"] is not None:
            self.loss.pl_mean = state["pl_mean"].to(self.device, copy=True)
        if self.graphs:
            self.graphs.clear()
        self._set_random_state(state["random"])

    @property
    def _rounds(self) -> int:
        return self.options.batch_per_rank // self.options.batch_gpu

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {f"{phase.name[0]}_opt": phase.optimizer for phase in self.phases}

    def _running_buffers(self) -> dict[str, Tensor]:
        """Which buffers a user's network updates is not known, so this leaves out only our large constant ones."""
        buffers = (item for key in ("G", "D") for item in getattr(self, key).named_buffers(prefix=key))
        return {name: buffer for name, buffer in buffers if not name.endswith(("noise_const", "_filter"))}

    def _random_state(self) -> dict[str, Tensor]:
        kind = self.device.type
        on_device = {kind: getattr(torch, kind).get_rng_state(self.device)} if kind in ("cuda", "mps") else {}
        return {"cpu": torch.get_rng_state(), **on_device}

    def _set_random_state(self, state: Mapping[str, Tensor]) -> None:
        if "cpu" in state:
            torch.set_rng_state(state["cpu"])
        if self.device.type != "cpu" and self.device.type in state:
            getattr(torch, self.device.type).set_rng_state(state[self.device.type], self.device)
