"""The state of a run, and the iteration that advances it."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from dnnlib.names import construct_class_by_name
from stylegan.data.dataset import Dataset
from stylegan.formats.snapshot import NETWORKS, read_snapshot
from torch_utils import distributed
from torch_utils.misc import params_and_buffers
from torch_utils.ops import conv2d_gradfix
from training.ada import AdaController
from training.options import TrainingOptions
from training.phases import Phase, plan_phases
from training.transfer import learning_parameters, transfer_weights


def build_networks(options: TrainingOptions, dataset: Dataset) -> tuple[Any, Any]:
    """A fresh G and D for this dataset."""
    shapes = {"c_dim": dataset.label_dim, "img_resolution": dataset.resolution, "img_channels": dataset.num_channels}
    G, D = (construct_class_by_name(**{**kwargs, **shapes}) for kwargs in (options.G_kwargs, options.D_kwargs))
    if names := getattr(dataset, "class_names", None):
        G.class_names = names
    return G, D


class Trainer:
    """Owns the networks, optimisers, augmentation and counters. It reads no images and writes no files.

    `dataset` gives the networks their shapes and the fakes their labels. Randomness comes from PyTorch's global
    generators, which the trainer seeds, saves and restores.
    """

    def __init__(self, options: TrainingOptions, dataset: Dataset, device: torch.device) -> None:
        self.options, self.dataset, self.device = options, dataset, device
        self.iteration, self.nimg = 0, round(1000 * options.resume_kimg)
        torch.manual_seed(options.random_seed * options.num_gpus + options.rank)
        torch.empty((), dtype=torch.int64).random_()  # The reference's loader takes this draw. Now the weights match.

        self.G, self.D = (net.requires_grad_(False).train().to(device) for net in build_networks(options, dataset))
        self.G_ema = copy.deepcopy(self.G).eval()
        if options.resume_pkl is not None and options.rank == 0:
            transfer_weights(read_snapshot(options.resume_pkl), self.G, self.D, self.G_ema)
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
        learning = learning_parameters(self.G, options.freeze_mapping, options.freeze_G_layers)
        self.phases = [
            *plan_phases("G", learning, options.G_opt_kwargs, options.G_reg_interval),
            *plan_phases("D", list(self.D.parameters()), options.D_opt_kwargs, options.D_reg_interval),
        ]

    def step(self, real_img: Tensor, real_c: Tensor) -> None:
        """One iteration on this rank's share of a batch: images in [-1, 1] and their labels, on the device."""
        if len(real_img) != self.options.batch_per_rank:
            raise ValueError(f"a step takes {self.options.batch_per_rank} images, not {len(real_img)}")
        listening = self.ada.listening() if self.ada else contextlib.nullcontext()
        with listening, conv2d_gradfix.enable(self.device.type != "cpu"):  # A CPU gains nothing from it.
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

    def _run(self, phase: Phase, real_img: Tensor, real_c: Tensor) -> None:
        inputs = real_img, real_c, *self.draw_inputs(len(real_img))
        with phase.learning():
            for part in zip(*(tensor.split(self.options.batch_gpu) for tensor in inputs), strict=True):
                named = dict(zip(("real_img", "real_c", "gen_z", "gen_c"), part, strict=True))
                self.loss.accumulate_gradients(phase=phase.name, **named, gain=phase.interval, cur_nimg=self.nimg)
            distributed.average_gradients(phase.parameters)
            phase.optimizer.step()

    def _update_ema(self) -> None:
        half_life = 1000 * self.options.ema_kimg
        if self.options.ema_rampup is not None:
            half_life = min(half_life, self.nimg * self.options.ema_rampup)
        decay = 0.5 ** (self.options.batch_size / half_life) if half_life else 0.0
        get_ema_multi_avg_fn(decay)(list(self.G_ema.parameters()), list(self.G.parameters()), None)
        # Buffers are copied. An average with no decay does that in one launch, but only for floats.
        pairs = list(zip(self.G_ema.buffers(), self.G.buffers(), strict=True))
        if floats := [pair for pair in pairs if pair[0].is_floating_point()]:
            get_ema_multi_avg_fn(0.0)([average for average, _ in floats], [current for _, current in floats], None)
        for average, current in pairs:
            if not average.is_floating_point():
                average.copy_(current)

    @property
    def augment_p(self) -> float:
        return 0.0 if self.augment_pipe is None else self.augment_pipe.p.item()

    def snapshot(self) -> dict[str, Any]:
        """What `write_snapshot` takes: enough to share the networks, too little to carry on training."""
        modules = {name: getattr(self, name) for name in (*NETWORKS, "augment_pipe")}
        return {**modules, "training_set_kwargs": dict(self.options.training_set_kwargs)}

    def state_dict(self) -> dict[str, Any]:
        """All that this rank's next steps depend on, but for the data. Tensors are shared, not copied."""
        return {
            **{name: part.state_dict() for name, part in self._parts().items()},
            "iteration": self.iteration,
            "nimg": self.nimg,
            "pl_mean": getattr(self.loss, "pl_mean", None),
            "random": {"cpu": torch.get_rng_state(), **self._device_random_state()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            # Optimisers would keep the given tensors, and change them.
            part.load_state_dict(copy.deepcopy(state[name]))
        self.iteration, self.nimg = state["iteration"], state["nimg"]
        if state["pl_mean"] is not None:
            self.loss.pl_mean = state["pl_mean"].to(self.device, copy=True)
        torch.set_rng_state(state["random"]["cpu"])
        if self.device.type != "cpu" and self.device.type in state["random"]:
            getattr(torch, self.device.type).set_rng_state(state["random"][self.device.type], self.device)

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        parts = {name: getattr(self, name) for name in (*NETWORKS, "augment_pipe", "ada")}
        parts |= {f"{phase.name[0]}_opt": phase.optimizer for phase in self.phases}
        return {name: part for name, part in parts.items() if part is not None}

    def _device_random_state(self) -> dict[str, Tensor]:
        kind = self.device.type
        return {} if kind == "cpu" else {kind: getattr(torch, kind).get_rng_state(self.device)}
