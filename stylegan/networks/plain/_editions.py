"""What depends on whether the reader's code comes from stylegan3 or from the older stylegan2-ada-pytorch.

Tools pass a network's `init_kwargs` to their own class. The older edition wants the options of the synthesis network in
a dict, has other defaults and lacks one keyword. The newer one wants them loose.
"""

from __future__ import annotations

import importlib
from typing import Any

try:
    FUSED_NONLINEARITY: Any = importlib.import_module("torch_utils.ops.filtered_lrelu").filtered_lrelu
except ModuleNotFoundError:
    FUSED_NONLINEARITY = None

_IS_OLDER = FUSED_NONLINEARITY is None
_NEWER_DEFAULTS = {"num_fp16_res": 4, "conv_clamp": 256}
_G_ARGUMENTS = ("z_dim", "c_dim", "w_dim", "img_resolution", "img_channels", "mapping_kwargs", "synthesis_kwargs")


def generator_keywords(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a StyleGAN2 generator, its recorded arguments as the reader's own class takes them."""
    keywords = {_G_ARGUMENTS[index]: value for index, value in enumerate(state["_init_args"])}
    keywords.update(state["_init_kwargs"])
    keywords = dict(keywords.pop("synthesis_kwargs", {}), **keywords)
    if _IS_OLDER:
        keywords.pop("fused_modconv_default", None)
        loose = [name for name in keywords if name not in (*_G_ARGUMENTS, "init_res")]
        keywords["synthesis_kwargs"] = dict(_NEWER_DEFAULTS, **{name: keywords.pop(name) for name in loose})
        keywords["mapping_kwargs"] = {"w_avg_beta": 0.998, **keywords.get("mapping_kwargs", {})}
    return dict(state, _init_args=(), _init_kwargs=keywords)


def discriminator_keywords(state: dict[str, Any]) -> dict[str, Any]:
    """The same for a discriminator. Those two defaults are its seventh and eighth arguments."""
    unstated = list(_NEWER_DEFAULTS.items())[max(len(state["_init_args"]) - 6, 0) :] if _IS_OLDER else []
    return dict(state, _init_kwargs=dict(unstated, **state["_init_kwargs"]))
