"""Builds a network from constructor arguments and named tensors, as all formats but NVIDIA's pickles store it."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dnnlib.errors import InputError
from dnnlib.notices import some_of

# Large values of these arguments cost time or memory even if the file is tiny. Real networks stay far below the limits.
_LIMITS = {"num_layers": 256, "img_resolution": 8192, "resolution": 8192}


def skeleton(cls: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Build the network on the meta device. Raises `TypeError` or `ValueError` if the arguments do not fit."""
    names = list(inspect.signature(cls.__init__).parameters)[1:]  # type: ignore[misc]
    _check_limits({**dict(zip(names, args, strict=False)), **kwargs})
    with torch.device("meta"):
        return cls(*args, **kwargs)


def _check_limits(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            _check_limits(value)
        elif name in _LIMITS and value > _LIMITS[name]:
            raise ValueError(f"{name}={value} is over the limit of {_LIMITS[name]}")
        elif name == "resample_filter" and value is not None and len(value) > _LIMITS["num_layers"]:
            raise ValueError("resample_filter is too long")


def assemble(
    cls: type,
    kwargs: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    optional: tuple[str, ...] = ("resample_filter",),
) -> Any:
    """Return `cls(**kwargs)` with `tensors` loaded, in evaluation mode and without gradients.

    Raises `InputError` if a tensor is unknown, has the wrong shape, or is missing and its name does not end in one of
    `optional`.
    """
    try:
        expected = skeleton(cls, (), kwargs).state_dict()
    except (TypeError, ValueError) as error:
        raise not_standard(cls, f"has arguments that we do not know ({error})") from error
    if unknown := sorted(tensors.keys() - expected.keys()):
        raise not_standard(cls, f"also holds {some_of(unknown)}")
    if missing := [name for name in expected if name not in tensors and not name.endswith(optional)]:
        raise not_standard(cls, f"has no {some_of(missing)}")
    for name, tensor in tensors.items():
        if tensor.shape != expected[name].shape:
            shapes = f"{list(tensor.shape)} in place of {list(expected[name].shape)}"
            raise not_standard(cls, f"has a {name} of shape {shapes}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network: nn.Module = cls(**kwargs)
    network.load_state_dict(tensors, strict=False)
    return network.requires_grad_(False).eval()


def not_standard(cls: type, reason: str) -> InputError:
    """Return the error for a network that is not standard. `reason` continues "its Generator ..."."""
    return InputError(
        f"The network is not a standard StyleGAN2 or StyleGAN3, or the file is damaged: its {cls.__name__} {reason}. "
        "Open it with the project that wrote it."
    )


def pyramid_widths(widths: Mapping[int, int]) -> dict[str, int]:
    """Infer `channel_base` and `channel_max` from the number of channels at each resolution.

    If every resolution has `channel_max` channels, the base cannot be inferred, and the usual ratio of the two is
    assumed.
    """
    most = max(widths.values())
    base = max(width * side for side, width in widths.items())
    return {"channel_base": base if min(widths.values()) < most else max(base, 64 * most), "channel_max": most}
