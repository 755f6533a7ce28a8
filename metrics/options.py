"""The options that every metric receives."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dnnlib import EasyDict
from dnnlib.errors import UserError
from dnnlib.names import construct_class_by_name
from metrics.progress import ProgressMonitor
from stylegan import _limits
from stylegan.devices import pick_device
from torch_utils import distributed


class MetricOptions:
    """The inputs and settings of a metric.

    Args:
        G: The generator.
        G_kwargs: Keywords for every call of `G`.
        dataset_kwargs: The class name and arguments of the real dataset. The class is imported, so these must not come
            from an untrusted file.
        num_gpus: The number of ranks that share the work.
        rank: This process's rank.
        device: Where to compute. The default is this rank's fastest device.
        progress: Receives the progress on rank 0.
        cache: Keep the features of the real images in the cache folder.
        num_samples: The number of generated images, if not the metric's default.
        seed: The seed of those images. They do not depend on the number of ranks.
        picture: Where `memorisation` saves its figure.
        abort_fn: Called between batches. If it returns true, the metric stops with an error.
        generated_kwargs: A dataset of generated images to use in place of `G`.
        held_out_kwargs: A dataset of real images that were not trained on, as the baseline of `memorisation`.
    """

    def __init__(
        self,
        G: Any = None,
        G_kwargs: Mapping[str, Any] = {},
        dataset_kwargs: Mapping[str, Any] = {},
        num_gpus: int = 1,
        rank: int = 0,
        device: torch.device | str | None = None,
        progress: ProgressMonitor | None = None,
        cache: bool = True,
        *,
        num_samples: int | None = None,
        seed: int = 0,
        picture: str | os.PathLike[str] | None = None,
        abort_fn: Callable[[], bool] | None = None,
        generated_kwargs: Mapping[str, Any] = {},
        held_out_kwargs: Mapping[str, Any] = {},
    ) -> None:
        if num_gpus not in (1, distributed.world_size()) or not 0 <= rank < num_gpus:
            raise ValueError(f"rank {rank} of num_gpus={num_gpus} needs a process group of that size")
        _limits.check(num_samples or 0, _limits.METRIC_SAMPLES, f"--metric-samples={num_samples}", "Lower it.")
        _limits.check(seed, _limits.METRIC_SEED, f"The seed {seed}", "Choose a lower one.")
        self.G, self.G_kwargs, self.dataset_kwargs = G, EasyDict(G_kwargs), EasyDict(dataset_kwargs)
        self.num_gpus, self.rank, self.cache = num_gpus, rank, cache
        self.device = torch.device(device) if device else distributed.own_device(pick_device())
        self.progress = progress.sub() if progress and rank == 0 else ProgressMonitor()
        self.num_samples, self.seed, self.picture, self.abort_fn = num_samples, seed, picture, abort_fn
        self.generated_kwargs, self.held_out_kwargs = generated_kwargs, held_out_kwargs
        self.facts: dict[str, Any] = {}  # Added to the result: the detector and the image counts.

    @contextlib.contextmanager
    def dataset(self, **changes: Any) -> Iterator[Any]:
        if not self.dataset_kwargs:
            raise UserError("This metric needs the real images, or their labels. Give them with --data.")
        with self.opened(self.dataset_kwargs | changes) as dataset:
            yield dataset

    @staticmethod
    def opened(keywords: Mapping[str, Any]) -> contextlib.closing[Any]:
        """Open the dataset with these keywords. Its images are uint8, even if training read them with more bits."""
        return contextlib.closing(construct_class_by_name(**{k: v for k, v in keywords.items() if k != "bits"}))

    def draw_labels(self, count: int) -> Tensor:
        """Return the labels of random real images, so that classes are as frequent as in the data."""
        if self.G.c_dim == 0:
            return torch.zeros(count, 0, device=self.device)
        labels = [self._labelled.get_label(index) for index in torch.randint(len(self._labelled), (count,)).tolist()]
        return torch.from_numpy(np.stack(labels)).to(self.device)

    def draw_latents(self, count: int) -> Tensor:
        return torch.randn(count, self.G.z_dim).to(self.device)

    @functools.cached_property
    def _labelled(self) -> Any:
        with self.dataset(use_labels=True) as dataset:
            if dataset.label_dim != self.G.c_dim:
                raise UserError(
                    f"The network has {self.G.c_dim} classes and the data {dataset.label_dim or 'none'}. "
                    "Give the --data that it was trained on and, if they came from a table, the --labels."
                )
        own, found = (list(getattr(owner, "class_names", None) or ()) for owner in (self.G, dataset))
        if own == found or sorted(own) != sorted(found):
            return dataset
        with self.dataset(use_labels=True, class_order=own) as renumbered:
            return renumbered
