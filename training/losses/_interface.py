"""What the trainer gives to losses and terms, and what it takes back."""

import contextlib
import functools
from collections.abc import Callable, Generator, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from torch import Tensor

if TYPE_CHECKING:
    from training.trainer import Trainer

_SUFFIXES = {"main": (True, False), "reg": (False, True), "both": (True, True)}


class LossPhase(NamedTuple):
    """Which loss is wanted. Only the weights of `player` take gradients meanwhile.

    A regulariser may have a phase of its own that runs less often. The trainer then weights it to match.
    """

    name: str  # Such as `Gmain`, `Dreg` or `Gboth`.
    player: str  # `G`, `D`, or a name that was given to `Trainer.add_player`.
    main: bool
    regularize: bool

    @classmethod
    def named(cls, name: str) -> Self:
        """The phase with this name, such as `Gmain`."""
        for suffix, parts in _SUFFIXES.items():
            if name.endswith(suffix):
                return cls(name, name.removesuffix(suffix), *parts)
        raise ValueError(f"the name of a phase ends in one of {', '.join(_SUFFIXES)}, unlike {name!r}")


@dataclass(eq=False)
class Batch:
    """The samples that a device takes at once. Images are NCHW in [-1, 1]. Without classes, labels are [N, 0]."""

    real_img: Tensor
    real_c: Tensor
    gen_z: Tensor
    gen_c: Tensor
    cur_nimg: int  # How many real images the run has seen.
    _draw: Callable[[], Tensor] | None = field(default=None, repr=False)
    _rows: slice = field(default_factory=lambda: slice(None), repr=False)  # Its place in the rank's whole batch.
    _shares_fakes: bool = field(default=False, repr=False)  # Whether all players use the fakes of G's main phase.

    @functools.cached_property
    def fakes(self) -> Tensor:
        """G's images for `gen_z` and `gen_c`, made at most once. They carry gradients only in G's own phases."""
        if self._draw is None:
            raise ValueError("this batch does not come from a trainer, so run G yourself")
        return self._draw()


class LossResult(NamedTuple):
    """A value to minimise. If it is not finite, the trainer skips the step."""

    value: Tensor  # One number, or one for each sample. The trainer takes the mean.
    real_scores: Tensor | None = None  # D's logits for real images. Adaptive augmentation steers by their signs.
    fakes: Tensor | None = None  # If the loss has run G itself. Extra terms then use the same images.


class _Pluggable:
    """Define `state_dict` and `load_state_dict`, as PyTorch's modules do, and that state is in every checkpoint."""

    supports_cuda_graphs: ClassVar[bool] = False
    """Set this if `compute` does the same on the device in every step. Each subclass has to set it again."""

    def setup(self, trainer: "Trainer") -> None:
        """Called once, before the first step and before a checkpoint is loaded. It may add players and parts."""

    def prepare_replay(self, cur_nimg: int) -> Hashable:
        """With CUDA graphs, called before each step. Whenever the answer changes, the graphs are recorded again."""
        return None


class Loss(_Pluggable):
    """A whole loss. It is built as `loss_class(device=device, G=G, D=D, augment_pipe=pipe, **loss_args)`.

    Define `compute`. A loss that defines `accumulate_gradients` instead, as the reference's do, works too.
    """

    def compute(self, phase: LossPhase, batch: Batch) -> LossResult | Iterable[LossResult] | None:
        """The phase's loss, or `None` if it has none.

        It may also yield several results. Each gets its backward pass before the next is computed, which saves memory.
        """
        raise NotImplementedError(f"{type(self).__name__} defines neither compute nor accumulate_gradients")

    def accumulate_gradients(
        self, phase: str, real_img: Tensor, real_c: Tensor, gen_z: Tensor, gen_c: Tensor, gain: float, cur_nimg: int
    ) -> None:
        """Add the gradient of `gain` times this phase's mean loss to the `grad` of the network that it trains."""
        batch = Batch(real_img, real_c, gen_z, gen_c, cur_nimg)
        with contextlib.closing(results_of(self, LossPhase.named(phase), batch)) as results:
            for result in results:
                (gain * result.value.mean()).backward()


class LossTerm(_Pluggable):
    """A term to add to the loss. For one that only trains G, a plain function of the batch is enough."""

    def compute(self, phase: LossPhase, batch: Batch) -> Tensor | None:
        """The term's value: one number, or one for each sample. It is called in every phase; `None` adds nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not define compute")


def results_of(loss: Loss, phase: LossPhase, batch: Batch) -> Generator[LossResult, None, None]:
    returned = loss.compute(phase, batch)
    if isinstance(returned, Tensor):
        raise TypeError(f"{type(loss).__name__}.compute returned a tensor; return LossResult(tensor) instead")
    yield from [returned] if isinstance(returned, LossResult) else returned or ()
