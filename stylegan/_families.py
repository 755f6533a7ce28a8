"""The families of generators, and what sets each apart. Commands can list them without loading PyTorch."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Family(NamedTuple):
    name: str
    class_name: str  # As the reference spells it.
    is_alias_free: bool  # StyleGAN3, whose images can be translated and rotated.
    widening: int = 1  # How many times the channels of `--cbase` and `--cmax` it has.
    keywords: Mapping[str, Any] = {}  # What makes the class build this family.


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
