"""The generator architectures and their differences. Commands can import this module without loading PyTorch."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Family(NamedTuple):
    name: str
    class_name: str  # The class's name in the reference implementation.
    is_alias_free: bool  # StyleGAN3, whose images can be translated and rotated.
    widening: int = 1  # The factor by which `--cbase` and `--cmax` are multiplied.
    keywords: Mapping[str, Any] = {}  # Constructor arguments that select this family.


_STYLEGAN3 = "training.networks_stylegan3.Generator"

FAMILIES = {
    family.name: family
    for family in (
        Family("stylegan2", "training.networks_stylegan2.Generator", is_alias_free=False),
        Family("stylegan3-t", _STYLEGAN3, is_alias_free=True),
        # Twice the channels make up for the 1x1 convolutions.
        Family("stylegan3-r", _STYLEGAN3, True, widening=2, keywords={"conv_kernel": 1, "use_radial_filters": True}),
    )
}
