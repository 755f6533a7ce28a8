"""A table of a network's layers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn


def print_module_summary(
    module: nn.Module, inputs: Sequence[Any], max_nesting: int = 3, skip_redundant: bool = True
) -> Any:
    """Return `module(*inputs)`, and print a row for each call of a submodule down to depth `max_nesting`.

    Each tensor is counted in the first row that has it. `skip_redundant` hides rows that bring no new tensor.
    """
    result, table = _summarise(module, inputs, max_nesting, skip_redundant)
    print(table)
    return result


def _summarise(
    module: nn.Module, inputs: Sequence[Any], max_nesting: int = 3, skip_redundant: bool = True
) -> tuple[Any, str]:
    rows = [[type(module).__name__, "Parameters", "Buffers", "Output shape", "Datatype"]]
    seen: dict[int, Tensor] = {}  # Holding the tensors keeps their ids from being used again.
    active: list[nn.Module] = []

    def unseen(tensors: Iterable[Tensor]) -> list[Tensor]:
        fresh = {id(tensor): tensor for tensor in tensors if id(tensor) not in seen}
        seen.update(fresh)
        return list(fresh.values())

    def leave(name: str, layer: nn.Module, _inputs: Any, result: Any) -> None:
        active.pop()
        if len(active) > max_nesting:
            return
        outputs = [
            item for item in (result if isinstance(result, tuple | list) else [result]) if isinstance(item, Tensor)
        ]
        parameters, buffers = unseen(layer.parameters()), unseen(layer.buffers())
        if unseen(outputs) or parameters or buffers or not skip_redundant:
            shapes = ", ".join(str(list(output.shape)) for output in outputs)
            dtypes = ", ".join(str(output.dtype).removeprefix("torch.") for output in outputs)
            rows.append([name or "<top-level>", _count(parameters), _count(buffers), shapes or "-", dtypes or "-"])

    hooks = []
    for name, layer in module.named_modules():
        hooks.append(layer.register_forward_pre_hook(lambda layer, _inputs: active.append(layer)))
        hooks.append(layer.register_forward_hook(functools.partial(leave, name)))
    try:
        result = module(*inputs)
    finally:
        for hook in hooks:
            hook.remove()

    rows.append(["Total", _count(module.parameters()), _count(module.buffers()), "-", "-"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return result, "\n".join(["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""])


def _count(tensors: Iterable[Tensor]) -> str:
    return str(sum(tensor.numel() for tensor in tensors) or "-")
