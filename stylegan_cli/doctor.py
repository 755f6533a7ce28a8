"""`stylegan doctor`."""

import platform
import sys
import textwrap
import time
from importlib import metadata
from typing import TYPE_CHECKING

import click

from dnnlib.errors import UserError
from stylegan_cli.common import HELP, Command

if TYPE_CHECKING:
    import torch

_TRIAL_SECONDS = 400  # No step starts later than this, so that `--gpu` ends within eight minutes.


@click.command(cls=Command, context_settings=HELP)
@click.option("--gpu", is_flag=True, help="Also check and time every kernel, and train briefly. Up to 8 minutes.")
@click.option("--device", default="cuda", help="The GPU that --gpu checks, such as cuda:1.")
def doctor(gpu: bool, device: str) -> None:
    """Show what is installed and which kernels run, and how to fix what is wrong.

    The exit status is 1 if something fails.
    """
    deadline = time.monotonic() + _TRIAL_SECONDS
    healthy = _report_machine()
    if gpu:
        from stylegan.devices import parse_device, pick_device
        from torch_utils import kernels
        from torch_utils.kernels import registry

        if parse_device(device).type != "cuda" or "cuda" not in registry.BACKENDS or kernels.mode() == "portable":
            raise UserError("--gpu tries the CUDA kernels. It needs an NVIDIA GPU, and no STYLEGAN_KERNELS=portable.")
        try:
            card = pick_device(device)
        except UserError as error:
            raise UserError(f"--gpu needs an NVIDIA GPU that PyTorch can use, and {device} is not one.") from error
        healthy = report_trial(card, deadline) and healthy
    if not healthy:
        sys.exit(1)


def _row(label: str, text: object) -> None:
    click.echo(f"{label:<18}{textwrap.indent(str(text), ' ' * 18).lstrip()}")


def _report_machine() -> bool:
    import torch

    from stylegan.devices import describe
    from stylegan.diagnosis import findings, operator_paths, survey
    from stylegan.diagnosis.advice import dotted
    from torch_utils.kernels import cache

    m = survey()
    build = f"CUDA {dotted(m.pytorch_cuda)}" if m.pytorch_cuda else f"ROCm {m.rocm}" if m.rocm else "no CUDA"
    _row(
        "Evergreen", next((found.version for found in metadata.distributions(name="stylegan-evergreen")), "a checkout")
    )
    _row("Python", f"{platform.python_version()} on {platform.platform()}")
    _row("PyTorch", f"{m.pytorch}, {build}")
    _row("NVIDIA driver", f"up to CUDA {dotted(m.driver_cuda)}" if m.driver_cuda else "not found")
    for index, card in enumerate(m.cards):
        _row(f"GPU {index}", f"{card.name}, sm_{card.capability}")
    for label, version in (("NVRTC", m.nvrtc), ("nvcc", m.nvcc)):
        _row(label, dotted(version) if version else "not found")
    _row("C++ compiler", m.cxx or "not found")
    _row("Kernel cache", cache.folder())

    found = findings(m)
    healthy = not any(finding.is_fatal for finding in found)
    present = {"cpu": True, "cuda": healthy and torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for device in (torch.device(kind) for kind in present if present[kind]):
        click.echo(f"\nOperators on {device} ({describe(device)})")
        for name, path in operator_paths(device).items():
            _row(f"  {name}", path)
            healthy = healthy and not path.startswith("fails")
    for finding in found:
        click.echo(f"\n{'Problem' if finding.is_fatal else 'Note'}: {finding.problem}\nFix: {finding.fix}")
    return healthy


def report_trial(device: "torch.device", deadline: float) -> bool:
    """Print the three parts of `--gpu` as they finish, and return whether all went well."""
    from stylegan.devices import describe
    from stylegan.diagnosis import kernel_trial
    from training.hardware import trial

    click.echo(f"\nKernels on {describe(device)}, in each type and layout, to the second derivative")
    for name, fault in kernel_trial.check_kernels(device):
        click.echo(f"  {name:<32}{fault or 'ok'}")
        if fault:
            return False

    click.echo("\n| Forward in float16, GB/s | NCHW | Channels-last | Portable |\n|---|---|---|---|")
    for row in kernel_trial.measure_bandwidth(device):
        click.echo(f"| {row.name} | {row.planar:,.0f} | {row.channels_last:,.0f} | {row.portable:,.1f} |")

    healthy = True
    click.echo("\n| Training with ADA | Batch | sec/kimg | Peak GiB | Waits | Finite |\n|---|---|---|---|---|---|")
    for configuration, outcome in trial.try_all(device, deadline):
        if isinstance(outcome, trial.Outcome):
            batch, speed, peak, waits, is_finite = outcome
            cells = f"{batch} | {speed:.1f} | {peak:.1f} | {waits} | {'yes' if is_finite else 'NO'}"
            healthy = healthy and is_finite
        else:
            cells = f"out of {outcome} | | | |"
        graphs = ", --cuda-graphs" if configuration.cuda_graphs else ""
        click.echo(f"| {configuration.preset}, {configuration.resolution} px{graphs} | {cells} |")
    return healthy
