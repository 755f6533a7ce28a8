"""What `torch.compile` is told about the choice of kernels. Imported only then, as the decorator loads the compiler."""

from typing import Any

import torch

from torch_utils import kernels
from torch_utils.kernels.selfcheck import Case


@torch.compiler.assume_constant_result
def constant_verdict(*case: Any) -> bool:
    """Runs while a graph is traced, and is no part of it."""
    return kernels.verdict(Case(*case))
