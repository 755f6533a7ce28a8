"""Patches for freshly imported modules: PyTorch accepts the arguments that it used to, and the sampler is ours."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stylegan_cli._forks import say
from stylegan_cli._forks.private_copy import ours


def patch_adam(optim: ModuleType) -> None:
    for optimiser in (optim.Adam, optim.AdamW):
        optimiser.__init__ = _with_float_betas(optimiser.__init__)
    say("Adam takes whole numbers among its betas")


def _with_float_betas(constructor: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        if "betas" in call.arguments:
            betas = call.arguments["betas"]
            call.arguments["betas"] = tuple(float(beta) if isinstance(beta, int) else beta for beta in betas)
        constructor(*call.args, **call.kwargs)

    return construct


def patch_base_sampler(data: ModuleType) -> None:
    """Let a fork's own samplers pass a dataset to `Sampler.__init__`, as older releases of PyTorch allowed."""

    def construct(self: Any, data_source: object = None) -> None:
        super(data.Sampler, self).__init__()

    if "__init__" not in vars(data.Sampler):
        data.Sampler.__init__ = construct
        say("PyTorch's Sampler takes a dataset")


def replace_sampler(misc: ModuleType) -> None:
    """A sampler with parameters of its own does something that ours does not, so it stays."""
    if not hasattr(misc, "InfiniteSampler"):
        return
    sampler = ours("torch_utils.sampler").InfiniteSampler
    theirs, known = (list(inspect.signature(kind).parameters) for kind in (misc.InfiniteSampler, sampler))
    if theirs == known[: len(theirs)]:
        vars(misc)["InfiniteSampler"] = sampler
        say(f"replaced {misc.__name__}.InfiniteSampler")
    else:
        say(f"kept the fork's {misc.__name__}.InfiniteSampler, which has other parameters than ours")
