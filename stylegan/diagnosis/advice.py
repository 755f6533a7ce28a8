"""Turns the facts about a machine into a list of problems and their fixes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stylegan.diagnosis.machine import Machine, Version
from torch_utils.kernels.cuda.driver import Card

_OLDEST_CARD, _OLDEST_FOR_CUDA_13, _NEWEST_FOR_CUDA_12_6 = 50, 75, 90


class Finding(NamedTuple):
    problem: str
    fix: str
    is_fatal: bool = True  # Whether the problem rules out using a GPU.


def findings(machine: Machine) -> list[Finding]:
    return [*_about_the_driver(machine), *_about_the_cards(machine), *_about_the_compilers(machine)]


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _about_the_driver(m: Machine) -> Iterator[Finding]:
    if m.driver_cuda is None or m.rocm:
        return
    if m.driver_error:
        yield Finding(
            f"NVIDIA's driver is installed but offers no GPU: {m.driver_error}.",
            "Check CUDA_VISIBLE_DEVICES and nvidia-smi. After a driver update, restart. Start Docker with --gpus=all.",
        )
    elif m.pytorch_cuda is None:
        yield Finding(f"This machine has an NVIDIA driver, but PyTorch {m.pytorch} is a CPU-only build.", _reinstall(m))
    elif m.pytorch_cuda[0] > m.driver_cuda[0]:
        yield Finding(
            f"PyTorch is built for CUDA {dotted(m.pytorch_cuda)}, and the driver stops at {dotted(m.driver_cuda)}.",
            f"Update the driver. Or keep it: {_reinstall(m)}",
        )


def _about_the_cards(m: Machine) -> Iterator[Finding]:
    built = [re.fullmatch(r"(sm|compute)_(\d+)[a-z]?", name) for name in m.architectures]
    code = [(match[1], int(match[2])) for match in built if match]
    for card in dict.fromkeys(m.cards) if code else ():
        if not any(_runs_on(card, kind, target) for kind, target in code):
            targets = [target for _, target in code]
            yield Finding(
                f"{card.name} (sm_{card.capability}) is too {'old' if card.capability < min(targets) else 'new'} for "
                f"PyTorch {m.pytorch}, which has code for sm_{min(targets)} to sm_{max(targets)}.",
                _reinstall(m)
                if card.capability >= _OLDEST_CARD
                else "No PyTorch from 2.4 on runs it. Use --device=cpu.",
            )
    if len(set(m.cards)) > 1:
        alike = [str(index) for index, card in enumerate(m.cards) if card == max(m.cards, key=lambda c: c.capability)]
        yield Finding(
            "The GPUs are of mixed types. A run on several is limited by the slowest and the smallest.",
            f"Choose GPUs of one type with CUDA_VISIBLE_DEVICES={','.join(alike)}.",
            is_fatal=False,
        )


def _runs_on(card: Card, kind: str, target: int) -> bool:
    """Machine code serves later cards of one generation, and PTX all later cards."""
    return target <= card.capability and (kind == "compute" or target // 10 == card.capability // 10)


def _about_the_compilers(m: Machine) -> Iterator[Finding]:
    if m.pytorch_cuda is None or not m.cards:
        return
    if m.nvrtc is None and m.nvcc is None:
        yield Finding(
            "Neither NVRTC nor nvcc was found, so the GPU runs slow portable operators.", _reinstall(m), False
        )
    if m.nvcc is not None and m.nvcc != m.pytorch_cuda:
        problem = f"The CUDA toolkit is {dotted(m.nvcc)}, and PyTorch is built for {dotted(m.pytorch_cuda)}."
        if m.nvrtc is not None:
            fix = "Leave STYLEGAN_CUDA_COMPILER unset. Kernels are then built by PyTorch's NVRTC, with no toolkit."
        else:
            fix = f"Point CUDA_HOME at a {dotted(m.pytorch_cuda)} toolkit. Or get NVRTC: {_reinstall(m)}"
        yield Finding(problem, fix, is_fatal=False)


def _reinstall(m: Machine) -> str:
    """The command for a build of PyTorch that suits both the cards and the driver."""
    capabilities, driver = [card.capability for card in m.cards] or [_OLDEST_FOR_CUDA_13], (m.driver_cuda or (13, 0))[0]
    if driver >= 13 and min(capabilities) >= _OLDEST_FOR_CUDA_13:
        build = "cu130"
    elif max(capabilities) > _NEWEST_FOR_CUDA_12_6:
        build = "cu128"
    else:
        build = "cu126" if driver >= 12 else "cu118"
    return f"pip install --upgrade --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{build}"
