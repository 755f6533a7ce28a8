"""Checks and measures this code on an NVIDIA card, in under 8 minutes. It downloads nothing.

The parts are: checks of the kernels and of CUDA graphs; a short real training; speed and memory beside NVIDIA's
published figures; each optimisation switched off in turn; and a profile by kernel. Name some to run only those.
"""

import contextlib
import io
import itertools
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch

from dnnlib.errors import UserError
from stylegan.devices import describe, pick_device
from torch_utils import kernels
from torch_utils._optimisations import switched_off
from training.config.presets import load_settings
from training.hardware import trial
from training.hardware.trial import Configuration, Outcome
from training.launch import run

# Seconds per kimg on a V100 and an A100, from docs/configs.md of NVlabs/stylegan3.
PUBLISHED = {
    ("stylegan2", 128): (12.5, 6.8),
    ("stylegan2", 256): (20.8, 12.5),
    ("stylegan2", 1024): (141.8, 90.4),
    ("stylegan3-t", 128): (73.7, 27.2),
    ("stylegan3-t", 256): (89.2, 49.8),
    ("stylegan3-t", 1024): (221.9, 156.9),
    ("stylegan3-r", 128): (58.4, 34.2),
    ("stylegan3-r", 256): (87.4, 56.7),
    ("stylegan3-r", 1024): (263.4, 184.8),
}
# The peak GiB of NVIDIA's code at the same batch, counted on the null GPU.
THEIR_MEMORY = {
    ("stylegan2", 256): 4.8,
    ("stylegan3-t", 256): 10.0,
    ("stylegan3-t", 1024): 8.1,
    ("stylegan3-r", 1024): 11.4,
}

_ALL = [configuration._replace(cuda_graphs=True) for configuration in trial.CONFIGURATIONS]
MEASURED = sorted(_ALL, key=lambda configuration: (256, 1024, 128).index(configuration.resolution))
STUDIED = MEASURED[:2]  # StyleGAN2 and StyleGAN3-T at 256 px.
DEMO_KIMG = 18.0
_LEAST_VARIETY = 0.05  # Flat or identical images have none.

# A label, the optimisations that are off, and other settings.
VARIANTS: tuple[tuple[str, tuple[str, ...], dict[str, Any]], ...] = (
    ("defaults", (), {}),
    ("without CUDA graphs", (), {"cuda_graphs": False}),
    ("without fused modulation", ("fusion",), {}),
    ("without channels-last", ("channels_last",), {}),
    ("with TF32", (), {"allow_tf32": True}),
    ("without padded widths", ("padded_widths",), {}),
    ("without joint passes of D", ("joint_passes",), {}),
)


class Session:
    """The parts. Each returns whether all was well, and starts nothing new after its `deadline`."""

    def __init__(self, device: torch.device, outdir: Path) -> None:
        self.device, self.outdir = device, outdir
        self._outcomes: dict[tuple[Configuration, str], Outcome] = {}

    def checks(self, deadline: float) -> bool:
        """Each kernel is checked at its first use, and `main` makes a failure an error. This adds whole networks."""
        is_sound = True
        for preset in ("stylegan2", "stylegan3-t"):
            if time.monotonic() > deadline:
                click.echo(f"{preset}: out of time")
                continue
            with trial._warmed_up(Configuration(preset, 32, 4, 1024, cuda_graphs=True), self.device) as (trainer, _):
                is_replaying = bool(trainer.graphs and trainer.graphs.is_replaying)
                z, c = trainer.draw_inputs(4)
                got = trainer.G_ema(z, c, noise_mode="const").cpu()
                with kernels.portable():
                    expected = trainer.G_ema.cpu()(z.cpu(), c.cpu(), noise_mode="const")
            is_close = bool((got - expected).abs().max() <= 0.02 * expected.abs().max())
            click.echo(f"{preset}: do replays equal ordinary steps? {_yes(is_replaying)}")
            click.echo(f"{preset}: do images equal the CPU's? {_yes(is_close)}")
            is_sound = is_sound and is_replaying and is_close
        return is_sound

    def training(self, deadline: float) -> bool:
        settings = load_settings(
            cfg="tiny", aug="ada", device=str(self.device), outdir=self.outdir, workers=0, kimg=DEMO_KIMG
        )
        with contextlib.redirect_stdout(io.StringIO()):
            folder = run(settings)
        assert folder is not None
        last = json.loads((folder / "stats.jsonl").read_text(encoding="utf-8").splitlines()[-1])
        variety = last.get("Progress/diversity", {}).get("mean", 0)
        click.echo(
            f"The preset tiny, with ADA, took {last['Timing/total_sec']['mean']:.0f} s, and ended at "
            f"{last['Timing/sec_per_kimg']['mean']:.2f} s/kimg. Its samples have {variety:.0%} of the data's variety.\n"
            f"They should be emoji faces: {max(folder.glob('fakes0*.png'))}"
        )
        return bool(variety > _LEAST_VARIETY)

    def speed(self, deadline: float) -> bool:
        click.echo(
            "| Training with ADA | Batch | s/kimg | NVIDIA's V100 | NVIDIA's A100 | Peak GiB | NVIDIA's | Waits |"
        )
        click.echo("|---" * 8 + "|")
        is_sound = True
        for configuration in MEASURED:
            key = configuration.preset, configuration.resolution
            (v100, a100), memory = PUBLISHED.get(key, ("", "")), THEIR_MEMORY.get(key, "")
            if isinstance(outcome := self._try(configuration, VARIANTS[0], deadline), Outcome):
                cells = f"{outcome.batch} | {outcome.sec_per_kimg:.1f} | {v100} | {a100} | {outcome.peak_gib:.1f}"
                cells += f" | {memory} | {outcome.waits}{'' if outcome.is_finite else ', and NOT FINITE'}"
                is_sound = is_sound and outcome.is_finite and not outcome.waits
            else:
                cells = f"{outcome} | | {v100} | {a100} | | {memory} |"
            click.echo(f"| {configuration.preset}, {configuration.resolution} px | {cells} |")
        return is_sound

    def optimisations(self, deadline: float) -> bool:
        click.echo(f"| s/kimg, and peak GiB | {' | '.join(f'{c.preset}, {c.resolution} px' for c in STUDIED)} |")
        click.echo("|---" * (1 + len(STUDIED)) + "|")
        for variant in VARIANTS:
            outcomes = [self._try(configuration, variant, deadline) for configuration in STUDIED]
            cells = [f"{o.sec_per_kimg:.1f}, {o.peak_gib:.1f}" if isinstance(o, Outcome) else o for o in outcomes]
            click.echo(f"| {variant[0]} | {' | '.join(cells)} |")
        return True

    def profile(self, deadline: float) -> bool:
        """Of ordinary steps, whose kernels are those of the graphs."""
        for configuration in itertools.takewhile(lambda _: time.monotonic() < deadline, STUDIED):
            with (
                trial._warmed_up(configuration._replace(cuda_graphs=False), self.device) as (_, step),
                torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler,
            ):
                for _ in range(4):
                    step()
                torch.cuda.synchronize()
            events = [event for event in profiler.key_averages() if event.self_device_time_total]
            total = sum(event.self_device_time_total for event in events)
            click.echo(
                f"\n| {configuration.preset}: {total / 4000:.1f} ms of kernels a step | Share | Calls |\n|---|---|---|"
            )
            for event in sorted(events, key=lambda event: -event.self_device_time_total)[:15]:
                click.echo(f"| {event.key[:80]} | {event.self_device_time_total / total:.1%} | {event.count / 4:.0f} |")
        return True

    def _try(
        self, configuration: Configuration, variant: tuple[str, tuple[str, ...], dict[str, Any]], deadline: float
    ) -> Outcome | str:
        label, switches, settings = variant
        if (configuration, label) not in self._outcomes:
            with switched_off(*switches):
                outcome = trial.try_training(configuration, self.device, deadline, **settings)
            if outcome is None:
                return "out of time" if time.monotonic() > deadline else "out of memory"
            self._outcomes[configuration, label] = outcome
        return self._outcomes[configuration, label]


# Each part's share of the time. What one leaves over goes to the next.
SHARES = {"checks": 2, "training": 1, "speed": 6, "profile": 1, "optimisations": 5}


def _yes(holds: bool) -> str:
    return "yes" if holds else "NO"


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(SHARES)))
@click.option("--device", default="cuda", show_default=True, help="The card, such as cuda:1.")
@click.option(
    "--outdir", type=click.Path(path_type=Path), default="out/gpu", show_default=True, help="For the training."
)
@click.option(
    "--minutes", type=click.FloatRange(min=0), default=7, show_default=True, help="Nothing starts after this."
)
def main(parts: tuple[str, ...], device: str, outdir: Path, minutes: float) -> None:
    start, chosen = time.monotonic(), [name for name in SHARES if name in parts or not parts]
    try:
        card = pick_device(device)
    except UserError as error:
        raise click.ClickException(f"This benchmark needs an NVIDIA GPU. {error}") from error
    if card.type != "cuda":
        raise click.ClickException("This benchmark needs an NVIDIA GPU. For a CPU, run `python -m benchmarks`.")
    os.environ.setdefault("STYLEGAN_KERNELS", "native")
    click.echo(f"{describe(card)}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    session, failed = Session(card, outdir), []
    ends = itertools.accumulate(60 * minutes * SHARES[name] / sum(map(SHARES.__getitem__, chosen)) for name in chosen)
    for name, end in zip(chosen, ends, strict=True):
        click.echo(f"\n## {name.title()}\n")
        part: Callable[[float], bool] = getattr(session, name)
        try:
            if not part(start + end):
                failed.append(name)
        except Exception:  # Time on a card is scarce, so the other parts still get their turn.
            traceback.print_exc(file=sys.stdout)
            failed.append(name)
    click.echo(f"\nThat took {time.monotonic() - start:.0f} s.")
    if failed:
        raise click.ClickException(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
