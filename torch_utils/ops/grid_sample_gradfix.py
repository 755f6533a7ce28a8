"""Bilinear sampling that can be differentiated twice, as R1 needs when it passes through augmentation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_utils import kernels

enabled = False
"""Kept for scripts that assign it. The second derivative is always available."""


def grid_sample(input: Tensor, grid: Tensor) -> Tensor:
    """`F.grid_sample`, bilinear, with zeros outside the image and `align_corners=False`."""
    # PyTorch's own keeps the input for the backward pass, and on an accelerator augmentation makes that input large.
    if input.requires_grad and not kernels.are_off() and not (input.is_cpu and _has_second_derivative()):
        return _Sample.apply(input, grid)
    return _sample(input, grid)


def _sample(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images, grid, align_corners=False)


@functools.cache
def _has_second_derivative() -> bool:
    """PyTorch 2.14 has it and 2.5 does not. This probe can go once every release does."""
    with torch.enable_grad():
        x = torch.ones(1, 1, 2, 2, device="cpu", requires_grad=True)
        try:
            (dx,) = torch.autograd.grad(_sample(x, x.new_zeros(1, 1, 1, 2)).square().sum(), x, create_graph=True)
            torch.autograd.grad(dx.sum(), x)
        except RuntimeError:
            return False
    return True


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, grid: Tensor) -> Tensor:
        ctx.save_for_backward(images if ctx.needs_input_grad[1] else None, grid)
        ctx.shape = images.shape
        return _sample(images, grid)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        images, grid = ctx.saved_tensors
        dgrid = None
        if ctx.needs_input_grad[1]:
            with torch.enable_grad():
                leaf = grid.detach().requires_grad_()
                (dgrid,) = torch.autograd.grad(_sample(images.detach(), leaf), leaf, dy)
        return _Scatter.apply(dy, grid.detach(), ctx.shape), dgrid


class _SampleOnMadeGrid(torch.autograd.Function):
    """Sampling on the constant grid `make_grid()`, which is made again for the backward pass instead of being kept."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, make_grid: Callable[[], Tensor]) -> Tensor:
        ctx.make_grid, ctx.shape = make_grid, images.shape
        return _sample(images, make_grid())

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return _Scatter.apply(dy, ctx.make_grid(), ctx.shape), None


class _Scatter(torch.autograd.Function):
    """The adjoint of sampling on a fixed grid."""

    @staticmethod
    def forward(ctx: Any, dy: Tensor, grid: Tensor, shape: Sequence[int]) -> Tensor:
        ctx.save_for_backward(grid)
        with torch.enable_grad():
            zeros = dy.new_zeros(()).expand(shape).requires_grad_()
            return torch.autograd.grad(_sample(zeros, grid), zeros, dy)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Sample.apply(grad, ctx.saved_tensors[0]), None, None
