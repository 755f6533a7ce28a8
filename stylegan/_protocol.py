"""What the tools need of a generator."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:  # Commands name this protocol, and show their help without loading PyTorch.
    from torch import Tensor, nn

FROM_DATA = ("class_names", "label_attributes", "value_range", "framing")
"""What a generator may have kept of its dataset, under the same names."""


class Generator(Protocol):
    """A `torch.nn.Module` with these attributes. Both of our families fit, and so may a fork's class or your own.

    A generator of rectangles also has `init_res`, the rows and columns of its base. Its images are
    `img_resolution / 4` times that size.
    """

    z_dim: int
    c_dim: int  # 0 if the generator is unconditional.
    w_dim: int
    num_ws: int
    img_resolution: int
    img_channels: int
    mapping: Any  # From z [N, z_dim] and c [N, c_dim] to ws [N, num_ws, w_dim].
    synthesis: Any  # From ws to NCHW images, nominally in [-1, 1].

    def __call__(self, z: Tensor, c: Tensor | None = None, **options: Any) -> Tensor: ...
    def parameters(self) -> Iterator[nn.Parameter]: ...
    def modules(self) -> Iterator[nn.Module]: ...
    def named_parameters(self) -> Iterator[tuple[str, nn.Parameter]]: ...
    def named_buffers(self) -> Iterator[tuple[str, Tensor]]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Any) -> Any: ...
    def requires_grad_(self, requires_grad: bool = True) -> Self: ...
    def eval(self) -> Self: ...
    def cpu(self) -> Self: ...
    def float(self) -> Self: ...
    def to(self, *args: Any, **kwargs: Any) -> Self: ...
