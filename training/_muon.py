"""Muon (Jordan et al. 2024), for networks with equalised learning rate."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_SIDE = 16  # Weights with fewer rows or columns, such as those of the RGB layers, are left to Adam.
_RATE_FOR_MATRICES = 2  # Relative to Adam's rate. An orthogonal step disturbs a layer less than Adam's does.
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


def orthogonalized(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values moved close to 1, by the Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    x = matrix / (torch.linalg.vector_norm(matrix) + 1e-20)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(torch.optim.Adam):
    """Moves each weight matrix equally far in all directions of its gradient. Other parameters are left to Adam.

    PyTorch's own Muon takes no convolution weights, and older releases lack it.
    """

    def __init__(self, params: Iterable[nn.Parameter], momentum: float = 0.5, **adam: Any) -> None:
        super().__init__(params, **adam)
        self.momentum = momentum

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the matrices and clear their gradients, so that Adam then updates only the other parameters."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_matrix(weight):
                    weight.sub_(self._direction(weight, weight.grad), alpha=_RATE_FOR_MATRICES * group["lr"])
                    weight.grad = None
        super().step()

    def _direction(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """The direction of the update. Like Adam's, it has a root mean square of about 1."""
        if not (state := self.state[weight]):
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))  # Adam loads no state without a step.
        average = state["exp_avg"].lerp_(gradient, 1 - self.momentum)
        ahead = gradient.lerp(average, self.momentum).flatten(1)  # Nesterov's momentum.
        return (orthogonalized(ahead) * max(ahead.shape) ** 0.5).view(weight.shape)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim in (2, 4) and min(len(weight), weight[0].numel()) >= _LEAST_SIDE
