"""The interface that the tools expect of a generator."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:  # Commands import this module, and must be able to show their help without loading PyTorch.
    from torch import Tensor, nn

FROM_DATA = ("class_names", "label_attributes", "value_range", "framing")
"""The attributes of a dataset that a generator keeps under the same names, if the dataset has them."""


class Generator(Protocol):
    """The interface of a generator: a `torch.nn.Module` with the attributes below.

    Call it as `G(z)`, or as `G(z, c)` if it is conditional, to get NCHW images that are nominally in [-1, 1]. StyleGAN2
    and StyleGAN3 both have this interface, and a class from a fork or your own class can have it too.

    A generator of non-square images also has `init_res`, the rows and columns of its smallest feature map. Its images
    are `img_resolution / 4` times that size.

    Attributes:
        z_dim: The length of the input latent z.
        c_dim: The length of the label c. It is 0 if the generator is unconditional.
        w_dim: The length of the intermediate latent w.
        num_ws: The number of styles, which is how many w vectors the synthesis network takes for each image.
        img_resolution: The side of a square image, in pixels.
        img_channels: The number of channels of an image.
        mapping: The mapping network, from z `[N, z_dim]` and c `[N, c_dim]` to ws `[N, num_ws, w_dim]`.
        synthesis: The synthesis network, from ws to images.
    """

    z_dim: int
    c_dim: int
    w_dim: int
    num_ws: int
    img_resolution: int
    img_channels: int
    mapping: Any
    synthesis: Any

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
