"""`stylegan project`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan.choices import PERCEPTUAL_LOSSES, SPACES
from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Command,
    Count,
    known_class,
    make_outdir,
    parse_path,
    progress_bar,
    refuse_overwriting,
)

_RESULTS = ("target.png", "proj.png", "tuned.png", "tuned.pkl")


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@flags.network
@click.option("--target", type=parse_path, metavar="FILE", required=True, help="The picture to match.")
@flags.outdir
@click.option("--num-steps", type=Count(), default=1000, help="Of the search.")
@click.option("--space", type=click.Choice(SPACES), default="w", help="w+ gives each layer a w of its own.")
@click.option("--loss", type=click.Choice(PERCEPTUAL_LOSSES), default="lpips", help="resnet18 is smaller and faster.")
@click.option(
    "--fit-noise", type=bool, metavar="BOOL", default=False, help="Fit StyleGAN2's noise too, as NVIDIA does."
)
@click.option("--tune-steps", type=Count(least=0), default=0, help="Then tune the network too. Try 350.")
@click.option("--seed", type=flags.SEED, default=303, help="Of the search.")
@click.option("--save-video", type=bool, metavar="BOOL", default=True, help="Show the search in proj.mp4.")
@flags.class_choice
@flags.computing
@flags.detector_flag
@flags.model_flags
def project(
    network: str,
    target: Path,
    outdir: Path,
    num_steps: int,
    tune_steps: int,
    save_video: bool,
    class_idx: str | None,
    device: str,
    precision: str,
    **options: Any,
) -> None:
    """Find the w that draws a given picture. generate.py takes the result as --projected-w.

    \b
    python projector.py --network=network-snapshot-000100.pkl --target=photo.jpg --outdir=out
    """
    import numpy as np

    import stylegan
    from stylegan.formats.projected import write_projected_w
    from stylegan.formats.video_file import check_video_path
    from stylegan.tools.projection import Schedule, psnr, read_target

    try:
        if save_video:
            check_video_path("proj.mp4")
    except UserError as error:
        raise UserError(f"{error}\nOr add --save-video=0.") from error
    refuse_overwriting([target, network], (outdir / name for name in _RESULTS if tune_steps or "tuned" not in name))
    G = stylegan.load(network, device)
    wanted = read_target(G, target)

    def draw(G: Generator, name: str) -> None:
        (picture,) = stylegan.synthesize(G, found.ws)
        stylegan.save_image(picture, outdir / name)
        click.echo(f"{outdir / name} matches the target to {psnr(picture, wanted):.1f} dB")

    make_outdir(outdir)
    with stylegan.use_precision(precision):
        with _steps(num_steps) as progress:
            options |= {"class_idx": known_class(G, class_idx), "progress": progress}
            found = stylegan.project(G, wanted, Schedule(num_steps=num_steps), **options)
        stylegan.save_image(wanted, outdir / "target.png")
        write_projected_w(outdir / "projected_w.npz", found.ws)
        draw(G, "proj.png")
        if tune_steps:
            with _steps(tune_steps) as progress:
                tuned = stylegan.tune(G, found.ws, wanted, tune_steps, loss=options["loss"], progress=progress)
            stylegan.export(outdir / "tuned.pkl", tuned)
            draw(tuned, "tuned.png")
        if save_video:
            frames = (np.hstack([wanted, picture]) for picture in stylegan.synthesize(G, found.path))
            stylegan.write_video(outdir / "proj.mp4", progress_bar(frames, num_steps, "frame"), 10, 16_000_000)
    click.echo(f"Its w is {outdir / 'projected_w.npz'}" + (f", also for {outdir / 'tuned.pkl'}" if tune_steps else ""))


@contextlib.contextmanager
def _steps(count: int) -> Iterator[Callable[[float], None]]:
    def advance(distance: float) -> None:
        bar.set_postfix(distance=f"{distance:.4f}", refresh=False)
        bar.update()

    with progress_bar(None, count, "step") as bar:
        yield advance
