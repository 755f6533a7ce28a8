"""The state of a run, and the iteration that advances it."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dnnlib.errors import UserError, first_line
from dnnlib.names import construct_class_by_name
from dnnlib.notices import notify, notify_once
from stylegan._shapes import ImageShape
from stylegan.data.dataset import Dataset
from stylegan.devices import is_out_of_memory
from stylegan.formats.snapshot import NETWORKS, read_snapshot
from torch_utils import distributed
from torch_utils.kernels import registry
from torch_utils.misc import params_and_buffers
from torch_utils.ops import conv2d_gradfix
from training._clock import Clock
from training._own_state import add_own_parts
from training._parts import Accessors, Part, Parts, RandomState
from training.ada import AdaController
from training.averages import Average
from training.config._config import Config
from training.config._own_code import imported
from training.config.options import TrainingOptions
from training.config.translation import _as_config, _options_of
from training.hardware._replay import choose_graphs, prepare_graphs
from training.losses import Batch, LossResult, _adapter
from training.losses._handover import Handover
from training.losses._objective import Objective, PhaseResult
from training.losses._terms import build_terms
from training.methods._labels import phased_in
from training.methods._selection import terms_of
from training.phases import Phase, plan_phases, set_rate
from training.players import Player, _OptimizerState, build_networks
from training.runs.transfer import learning_parameters, transfer_weights

Network = TypeVar("Network", bound=nn.Module)

_DISPENSABLE_PARTS = "augment_pipe", "ada", "clock"  # A run can be resumed with another --aug, or without --minutes.
_LEAST_RATE = 0.02  # The share of G's learning rate that `lr_decay` leaves.


class OutOfMemory(UserError):
    """Not even one image fits in the device's memory."""


def _keep_freed_memory() -> None:
    """Small networks would spend part of each step on faulting in memory that the step before gave back.

    glibc keeps freed memory up to twice the size of the largest block, below 32 MB, that it has seen freed.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


class Trainer:
    """The networks and everything else that a run's steps depend on. It reads no images and writes no files.

    A *player* is a network that learns, with its optimiser. A *part* is anything whose state goes into checkpoints. A
    loss or a loss term can add both in its `setup`. Randomness comes from PyTorch's global generators, which the
    trainer seeds, saves and restores.

    Args:
        options: The configuration of the run.
        dataset: It gives the networks their shapes, and the generated images their labels.
        device: Where this rank computes.
        will_be_restored: Whether a checkpoint will be loaded, so that a model to fine-tune need not be read.
        snapshot: The contents of the model file to fine-tune, if the caller has already read it.
    """

    def __init__(
        self,
        options: Config | TrainingOptions,
        dataset: Dataset,
        device: torch.device,
        will_be_restored: bool = False,
        snapshot: dict[str, Any] | None = None,
    ) -> None:
        self.config = config = _as_config(options)
        self._given_options = options if isinstance(options, TrainingOptions) else None
        self.dataset, self.device, self.image_shape = dataset, device, ImageShape(*dataset.image_shape)
        self.iteration, self.nimg = 0, round(1000 * config.start.resume_kimg)
        self.micro_batch = config.schedule.batch_gpu  # Images taken at once. Any number gives the same gradient scale.
        self.players: dict[str, Player] = {}
        self.phases: list[Phase] = []
        self.parts, self._random = Parts(), RandomState(device)
        self.clock = Clock(self)
        self._memory_error = ""  # The last out-of-memory error. cuDNN words other faults alike, so it is shown.
        self._has_real_scores = False

        torch.manual_seed(config.start.seed * config.hardware.gpus + config.rank)
        torch.empty((), dtype=torch.int64).random_()  # The reference draws this too, so initial weights match.
        if device.type == "cpu":
            _keep_freed_memory()
        self._set_up_networks(will_be_restored, snapshot)
        self._set_up_augmentation()
        self._set_up_objective()
        add_own_parts(self)
        self.add_part("random", self._random)
        self.graphs = choose_graphs(self)

    def add_player(self, name: str, network: Network, *, reg_interval: int | None = None, **optimizer: Any) -> Network:
        """Add a network that learns after G and D in each step. It is saved, and kept the same on all ranks.

        Args:
            name: What the losses see as `phase.player`.
            network: Its parameters learn, unless they are frozen. It is moved to the device, and returned.
            reg_interval: Steps between the phases of its regulariser. Without it, every step has one phase for both.
            **optimizer: Keywords such as `lr`, which override those of D's optimiser. With a `class_name`, they
                replace them all.
        """
        keywords = optimizer if "class_name" in optimizer else {**self.config.constructors.D_opt_kwargs, **optimizer}
        self._add_player(name, network.to(self.device), list(network.parameters()), keywords, reg_interval)
        return network

    def add_part(self, name: str, part: Part, *, is_shared: bool = False) -> None:
        """Keep something in the checkpoints. Its `before_step(trainer)` and `after_step(trainer)` are called, if any.

        Args:
            name: Its key in `parts` and in the checkpoint.
            part: An object with `state_dict` and `load_state_dict`, such as a module or an `Average`.
            is_shared: Whether its state is the same on all ranks. Then it is saved only once.
        """
        self.parts.add(name, part, is_shared=is_shared)

    def step(self, real_img: Tensor, real_c: Tensor) -> None:
        """One iteration on this rank's share of a batch: images in [-1, 1] and their labels, on the device."""
        if len(real_img) != self.config.batch_per_rank:
            raise ValueError(f"a step takes {self.config.batch_per_rank} images, not {len(real_img)}")
        self._follow_schedules()
        if self.config.methods.phase_in_labels:
            real_c = phased_in(self, real_c)
        if self.graphs:
            prepare_graphs(self, self.graphs, real_img, real_c)
        shared = self.draw_inputs(len(real_img)) if self._objective.has_shared_fakes else None
        for phase in self.phases:
            if phase.is_active and self.iteration % phase.interval == 0:
                drawn = shared if shared and phase.kind.main else self.draw_inputs(len(real_img))
                self._run(phase, (real_img, real_c, *drawn))
        self.iteration += 1
        self.nimg += self.config.schedule.batch
        self.clock.advance()
        if self.iteration % self.config.augmentation.ada_interval == 0:
            self._adjust_augmentation()
        self._tell_parts("after_step")

    def draw_inputs(self, count: int) -> tuple[Tensor, Tensor]:
        """Latents, and the labels of random dataset items."""
        z = torch.randn(count, self.G.z_dim, device=self.device)
        if not self.dataset.has_labels:
            return z, z.new_zeros(count, 0)
        labels = [self.dataset.get_label(index) for index in torch.randint(len(self.dataset), (count,)).tolist()]
        c = torch.from_numpy(np.stack(labels))  # Only a copy from pinned memory is sure not to wait.
        return z, (c.pin_memory() if z.is_cuda else c).to(self.device, non_blocking=z.is_cuda)

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Inside the block, networks can be run without changing the course of training."""
        with contextlib.ExitStack() as undo:
            undo.callback(self._random.load_state_dict, self._random.state_dict())
            for module in (module for player in self.players.values() for module in player.network.modules()):
                undo.callback(setattr, module, "training", module.training)
                module.training = False
            yield

    def peak_bytes(self) -> int:
        """The most GPU memory in use since PyTorch's peak was reset. Replays count, although they allocate nothing."""
        if self.device.type != "cuda":
            return 0
        replaying = torch.cuda.memory_allocated(self.device) + (self.graphs.working_bytes if self.graphs else 0)
        return max(torch.cuda.max_memory_allocated(self.device), replaying)

    def release_memory(self) -> None:
        """Free the memory that CUDA graphs hold between steps, for other work. The next step records them again."""
        if self.graphs:
            self.graphs.clear()

    @property
    def loss(self) -> Any:
        """The run's loss object, without its extra terms."""
        return self._objective.loss

    @loss.setter
    def loss(self, loss: Any) -> None:
        self._objective.loss = loss

    @property
    def options(self) -> TrainingOptions:
        """`config` in the reference's terms."""
        place = {"run_dir": str(self.config.run), "rank": self.config.rank, "carry_on": self.config.carry_on}
        return self._given_options or TrainingOptions(**_options_of(self.config), **place)  # type: ignore[arg-type]

    @options.setter
    def options(self, options: TrainingOptions) -> None:
        self._given_options, self.config = options, _as_config(options)
        average, generator = self.parts["G_ema"], self.config.generator
        average.half_life_kimg, average.rampup = generator.ema_kimg, generator.ema_rampup

    @property
    def is_done(self) -> bool:
        """Whether the run has reached its kimg or its minutes."""
        return self.nimg >= round(1000 * self.config.schedule.kimg) or self.clock.share_of_time == 1

    @property
    def augment_p(self) -> float:
        """The current augmentation probability. Reading it waits for the device."""
        return 0.0 if self.augment_pipe is None else self.augment_pipe.p.item()

    def snapshot(self) -> dict[str, Any]:
        """What `write_snapshot` takes: enough to share the networks, too little to resume training."""
        modules = {name: getattr(self, name) for name in (*NETWORKS, "augment_pipe")}
        return {**modules, "training_set_kwargs": dict(self.config.constructors.training_set_kwargs)}

    def state_dict(self) -> dict[str, Any]:
        """Everything but the data that this rank's next steps depend on. Tensors are shared, not copied."""
        return self.shared_state() | self.own_state()

    def shared_state(self) -> dict[str, Any]:
        """The state that is the same on all ranks."""
        return self.parts.state(shared=True)

    def own_state(self) -> dict[str, Any]:
        """The state that differs between ranks, because it depends on their own samples."""
        return self.parts.state(shared=False)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state. The trainer keeps its own configuration, so a run can resume with other settings."""
        self.parts.load({"micro_batch": self.micro_batch, **state}, may_be_dropped=_DISPENSABLE_PARTS)
        self.release_memory()

    def _set_up_networks(self, will_be_restored: bool, snapshot: dict[str, Any] | None) -> None:
        config = self.config
        self.G, self.D = (network.train().to(self.device) for network in build_networks(config, self.dataset))
        G_parameters = learning_parameters(self.G, config.generator.freezem, config.generator.freezeg)
        average = Average(self.G, config.generator.ema_kimg, config.generator.ema_rampup)
        self.G_ema = average.network
        if config.start.resume is not None and config.rank == 0 and not will_be_restored:
            transfer_weights(snapshot or read_snapshot(config.start.resume), self.G, self.D, self.G_ema)
        distributed.from_all(None, "all ranks to have their data and networks", patiently=True)

        constructors, intervals = config.constructors, config.optimizer
        if config.methods.critic_only:
            self._add_player("G", self.G, G_parameters, constructors.G_opt_kwargs, None)
            self.add_part("D", self.D.requires_grad_(False), is_shared=True)  # Snapshots still need a discriminator.
        else:
            self._add_player("G", self.G, G_parameters, constructors.G_opt_kwargs, intervals.g_reg_interval)
            self._add_player("D", self.D, [*self.D.parameters()], constructors.D_opt_kwargs, intervals.d_reg_interval)
        distributed.broadcast_(params_and_buffers(average.network))
        self.add_part("G_ema", average, is_shared=True)

    def _add_player(
        self, name: str, network: nn.Module, parameters: list[nn.Parameter], optimizer: Any, reg_interval: int | None
    ) -> None:
        self.add_part(name, network, is_shared=True)
        if not (learning := [parameter for parameter in parameters if parameter.requires_grad]):
            raise UserError(f"{name} has nothing to learn: all of its parameters are frozen. Unfreeze some.")
        distributed.broadcast_(params_and_buffers(network.requires_grad_(False)))
        phases = plan_phases(name, learning, optimizer, reg_interval or None)
        self.players[name] = Player(name, network, phases[0].optimizer, phases)
        self.phases += phases
        self.add_part(f"{name}_opt", _OptimizerState(phases[0].optimizer), is_shared=True)

    def _set_up_augmentation(self) -> None:
        settings, keywords = self.config.augmentation, self.config.constructors.augment_kwargs
        self.augment_pipe: Any = None
        self.ada: AdaController | None = None
        if keywords is None or "D" not in self.players or not (settings.p or settings.target is not None):
            return
        self.augment_pipe = pipe = construct_class_by_name(**keywords).requires_grad_(False).to(self.device)
        pipe.p.fill_(settings.p or 0)
        part = Accessors(pipe.state_dict, self._load_augment_p)
        self.parts.add("augment_pipe", part, is_shared=True, is_optional=True)
        if settings.target is not None:
            self.ada = AdaController(settings.target, self._ada_step()).to(self.device)
            self.parts.add("ada", self.ada, is_optional=True)

    def _load_augment_p(self, state: Mapping[str, Tensor]) -> None:
        if self.ada:  # A fixed probability is a setting, which the checkpoint does not override.
            self.augment_pipe.p.copy_(state["p"])

    def _set_up_objective(self) -> None:
        keywords = dict(self.config.constructors.loss_kwargs)
        loss_class = imported(keywords.pop("class_name"), "loss_class")
        loss = loss_class(device=self.device, G=self.G, D=self.D, augment_pipe=self.augment_pipe, **keywords)
        methods = self.config.methods
        terms = build_terms(self.config.loss.loss_terms or (), after=terms_of(methods))
        self._objective = objective = Objective(loss, terms, self.G)
        if methods.share_fakes or methods.critic_only:
            objective.shared_fakes = Handover(self.config.batch_per_rank)
        self._plug_in("loss", loss)
        known_to_the_loss = set() if methods.critic_only else set(self.players)
        for term in objective.terms:
            self._plug_in(f"term {term.name}", term.owner)
        objective.players_of_terms = self.players.keys() - known_to_the_loss

    def _plug_in(self, name: str, owner: Any) -> None:
        if hasattr(owner, "setup") and (name != "loss" or hasattr(owner, "compute")):
            owner.setup(self)
        if isinstance(owner, nn.Module):
            owner.to(self.device)
        if hasattr(owner, "state_dict"):
            self.parts.add(name, owner, is_optional=name == "loss")  # Older checkpoints have none for the loss.

    def _tell_parts(self, moment: str) -> None:
        for part in self.parts.values():
            if hasattr(part, moment):
                getattr(part, moment)(self)

    def _follow_schedules(self) -> None:
        self._tell_parts("before_step")
        generator = self.players["G"]
        self._objective.has_shared_fakes = bool(self._objective.shared_fakes and generator.phases[0].is_active)
        if decay := self.config.optimizer.lr_decay:
            set_rate(generator.optimizer, min((1 - self.clock.progress) / decay + _LEAST_RATE, 1))

    def _run(self, phase: Phase, inputs: tuple[Tensor, ...]) -> None:
        with phase.learning():
            while (result := self._accumulate(phase, inputs)) is None:
                self._halve_micro_batch(phase)
            if self.ada and len(result.real_scores):
                self.ada.observe(result.real_scores)
                self._has_real_scores = True
            # A non-finite gradient comes back as zeros, and Adam without momentum then leaves the weights as they are.
            what = f"{phase.name}'s gradients"
            phase.skips.note(distributed.average_gradients(phase.parameters, loss=result.losses.sum(), what=what))
            phase.optimizer.step()

    def _accumulate(self, phase: Phase, inputs: tuple[Tensor, ...]) -> PhaseResult | None:
        """Compute the phase's gradients, by a CUDA graph if there is one. Returns `None` if memory ran out."""
        accumulate = self._run_micro_batches
        try:
            return self.graphs.run(phase, inputs, accumulate) if self.graphs else accumulate(phase, inputs)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            self._memory_error = first_line(error)[:200]
            return None

    def _run_micro_batches(self, phase: Phase, inputs: tuple[Tensor, ...]) -> PhaseResult:
        """Accumulate the phase's gradients over the micro-batches of this rank's batch."""
        objective, results = self._objective, []
        with (
            # Only second derivatives on an accelerator gain from gradfix. Anywhere else it costs time on the host.
            conv2d_gradfix.enable(self.device.type != "cpu" and objective.may_differentiate_twice(phase.kind)),
            registry.direct_calls() if objective.is_stock else contextlib.nullcontext(),
            torch.autograd.set_multithreading_enabled(False),  # With one device, a second thread only adds handovers.
        ):
            for start in range(0, len(inputs[0]), self.micro_batch):
                rows = slice(start, start + self.micro_batch)
                part = tuple(tensor[rows] for tensor in inputs)
                gain = phase.interval * len(part[0]) / self.config.schedule.batch_gpu
                if phase.own_loss:
                    value = phase.own_loss(Batch(*part, self.nimg))  # type: ignore[call-arg, arg-type]
                    (gain * value).backward()
                    results.append(LossResult(value.detach()))
                else:
                    results += objective.accumulate(phase.kind, part, rows, self.nimg, gain)
        return PhaseResult.of(results, inputs[0])

    def _halve_micro_batch(self, phase: Phase) -> None:
        if self.micro_batch == 1:
            raise OutOfMemory(
                f"Out of memory in {phase.name}, even with one image at a time. Close other programs that use the "
                f"device, or start again with a lower --resolution or --cbase. PyTorch said: {self._memory_error}"
            )
        self.micro_batch = (self.micro_batch + 1) // 2
        if self.graphs:
            self.graphs.retry_with_less()
        for parameter in phase.parameters:
            parameter.grad = None
        notify(f"Warning: out of memory in {phase.name}. Continuing with {self.micro_batch} images at a time.")

    def _adjust_augmentation(self) -> None:
        if self.ada is None or not self.players["D"].phases[0].is_active:
            return
        if not self._has_real_scores:
            problem = f"{type(self.loss).__name__} gives no scores of real images, so --aug=ada cannot adapt"
            if not _adapter.is_in_reference_style(self.loss):
                raise UserError(f"{problem}. Put D's logits in LossResult.real_scores, or use --aug=fixed.")
            notify_once(f"Warning: {problem}. Report their signs as {_adapter.REAL_SIGNS}, or use --aug=fixed.")
        if self.config.schedule.minutes:
            self.ada.step = self._ada_step()
        self.ada.adjust(self.augment_pipe.p)

    def _ada_step(self) -> float:
        settings = self.config.augmentation
        kimg = self.clock.shortened(settings.ada_kimg, 0.5)
        return self.config.schedule.batch * settings.ada_interval / (1000 * kimg)
