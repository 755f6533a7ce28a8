"""Caches for sizes, strides and launch settings, which a call would otherwise compute every time.

On small tensors, and for the host of a GPU, that work takes longer than the kernel does.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar, cast

import torch
from torch import Tensor

Plan = TypeVar("Plan")
Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_PLANS = 4096  # For each cache. Augmentation on a CPU makes new shapes all the time.


def remembered(function: Function) -> Function:
    """Caches a pure function of positional arguments, except while a graph is traced, where sizes may be symbols."""

    @functools.wraps(function)
    def remembering(*arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*arguments)
        try:
            return _call_once(function, *arguments)
        except TypeError:  # A symbolic size or a list has no hash.
            return function(*arguments)

    return cast(Function, remembering)


@functools.lru_cache(_MOST_PLANS, typed=True)
def _call_once(function: Callable[..., Plan], *arguments: Any) -> Plan:
    return function(*arguments)


def per_shape(make_plan: Callable[..., Plan]) -> Callable[..., Plan]:
    """Caches `make_plan(x, *settings)`, which may look at the shape, strides, type and device of `x`, and no more."""
    plans: dict[tuple[Any, ...], Plan] = {}

    @functools.wraps(make_plan)
    def plan_for(x: Tensor, *settings: Any) -> Plan:
        key = x.shape, x.stride(), x.dtype, x.device, settings
        if (plan := plans.get(key)) is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plan = plans[key] = make_plan(x, *settings)
        return plan

    return plan_for


class Blank(NamedTuple):
    """A tensor's shape, strides and type, from which an uninitialised one can be made."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(tuple(x.shape), x.stride(), x.dtype)

    def empty(self, neighbour: Tensor) -> Tensor:
        """An uninitialised tensor on the device of `neighbour`."""
        return neighbour.new_empty_strided(self.shape, self.strides, dtype=self.dtype)
