"""`stylegan project`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan.choices import PERCEPTUAL_LOSSES, SPACES, TRANSFORMS
from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Command,
    Count,
    echo_table,
    known_class,
    make_outdir,
    parse_path,
    progress_bar,
    refuse_overwriting,
    warn,
)

_RESULTS = ("target.png", "proj.png", "tuned.png", "tuned.pkl")
_W_FILE = "projected_w.npz"
_SHOWN = 32  # Pairs of a target and its projection in the grid.


_TOPICS = {
    "Basics": ["network", "target", "outdir", "class", "save-video", "batch"],
    "Framing the target": ["transform", "padding"],
    "The search": ["num-steps", "space", "loss", "fit-noise", "tune-steps", "seed"],
}


@click.command(cls=Command, topics=_TOPICS, context_settings=HELP | {"show_default": True})
@flags.network
@click.option(
    "--target", type=parse_path, metavar="PATH", required=True, help="The picture to match, or a folder of pictures."
)
@flags.outdir
@click.option("--num-steps", type=Count(), default=1000, help="The number of optimisation steps.")
@click.option(
    "--space",
    type=click.Choice(SPACES),
    default="w",
    help="The space to search. In w+, each layer has its own w, which matches more closely.",
)
@click.option(
    "--loss",
    type=click.Choice(PERCEPTUAL_LOSSES),
    default="lpips",
    help="The perceptual distance to minimise. resnet18 is smaller and faster than lpips.",
)
@click.option(
    "--fit-noise",
    type=bool,
    metavar="BOOL",
    default=False,
    help="Also optimise StyleGAN2's noise, as NVIDIA's projector does.",
)
@click.option(
    "--tune-steps",
    type=Count(least=0),
    default=0,
    help="After the search, tune the network itself to the picture for this many steps. Try 350.",
)
@click.option("--seed", type=flags.SEED, default=303, help="The random seed of the search.")
@click.option(
    "--save-video", type=bool, metavar="BOOL", help="Show the search in proj.mp4.  [default: 1, or 0 for a folder]"
)
@click.option(
    "--batch",
    type=Count(),
    help="How many pictures of a folder to project at once. The default depends on the resolution.",
)
@click.option(
    "--transform",
    type=click.Choice(TRANSFORMS),
    help="How a target is brought to the network's size.  [default: as in training]",
)
@click.option("--padding", metavar="COLOUR", help="The colour of the borders that --transform=pad adds.")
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
    save_video: bool | None,
    class_idx: str | None,
    device: str,
    precision: str,
    transform: str | None = None,
    padding: str | None = None,
    **options: Any,
) -> None:
    """Find the latent w that reproduces a picture, or each picture of a folder.

    The commands generate and video take the result as --projected-w.

    \b
    stylegan project --network=network-snapshot-000100.pkl --target=photo.jpg --outdir=out
    stylegan project --network=network-snapshot-000100.pkl --target=photos/ --outdir=out
    """
    import stylegan
    from stylegan.formats.video_file import check_video_path
    from stylegan.tools._noise import has_noise
    from stylegan.tools.projection import Schedule, _folder, psnr, search

    save_video = not target.is_dir() if save_video is None else save_video
    try:
        if save_video:
            check_video_path("proj.mp4")
    except UserError as error:
        raise UserError(f"{error}\nOr add --save-video=0.") from error
    if target.is_dir() and outdir.resolve().is_relative_to(target.resolve()):
        raise UserError(
            f"Results in {outdir} would be mistaken for pictures of {target}. Choose an --outdir outside it."
        )
    G = stylegan.load(network, device)
    if options["fit_noise"] and not has_noise(G):
        warn("--fit-noise is ignored: this network has no noise inputs. Only StyleGAN2 has them.")
        options["fit_noise"] = False
    if options["fit_noise"] and (options.get("batch") or 1) > 1:
        warn("--batch is ignored: --fit-noise takes one picture at a time.")
    if target.is_dir():
        targets = _folder.find_targets(G, target, transform, padding)
        jobs = {target / file: outdir / name for file, name in targets}
    else:
        jobs = {target: outdir}
    results = (folder / name for folder in jobs.values() for name in _RESULTS if tune_steps or "tuned" not in name)
    refuse_overwriting([target, network], results)
    read = functools.partial(stylegan.read_target, G, transform=transform, padding=padding)
    wanted = read(next(iter(jobs)))  # An unreadable target is reported before any folder is made.
    searched, shown = itertools.tee(itertools.chain([wanted], map(read, list(jobs)[1:])))

    make_outdir(outdir)
    options |= {"class_idx": known_class(G, class_idx), "schedule": Schedule(num_steps=num_steps)}
    batches = -(-len(jobs) // search._batch_size(G, options.get("batch"), options["fit_noise"]))
    with stylegan.use_precision(precision), _steps(num_steps * batches) as progress:
        found = stylegan.project_many(G, searched, progress=progress, **options)
        save = functools.partial(_save, G, loss=options["loss"], tune_steps=tune_steps, save_video=save_video)
        if target.is_dir():
            _save_all(G, outdir, targets, options["loss"], zip(shown, found, strict=True), save)
            return
        for name, picture in save(outdir, wanted, next(found)).items():
            click.echo(f"{outdir / name}.png matches the target to {psnr(picture, wanted):.1f} dB")
    click.echo(f"Its w is {outdir / _W_FILE}" + (f", also for {outdir / 'tuned.pkl'}" if tune_steps else ""))


def _save(
    G: Generator, folder: Path, wanted: Any, found: Any, *, loss: str, tune_steps: int, save_video: bool
) -> dict[str, Any]:
    """Write one target's results, and return the pictures by the stems of their files."""
    import numpy as np

    import stylegan
    from stylegan.formats.projected import write_projected_w

    folder.mkdir(exist_ok=True)
    stylegan.save_image(wanted, folder / "target.png")
    write_projected_w(folder / _W_FILE, found.ws)
    pictures = {"proj": next(stylegan.synthesize(G, found.ws))}
    stylegan.save_image(pictures["proj"], folder / "proj.png")
    if tune_steps:
        with _steps(tune_steps) as progress:
            tuned = stylegan.tune(G, found.ws, wanted, tune_steps, loss=loss, progress=progress)
        stylegan.export(folder / "tuned.pkl", tuned)
        pictures["tuned"] = next(stylegan.synthesize(tuned, found.ws))
        stylegan.save_image(pictures["tuned"], folder / "tuned.png")
    if save_video:
        frames = (np.hstack([wanted, picture]) for picture in stylegan.synthesize(G, found.path))
        stylegan.write_video(folder / "proj.mp4", progress_bar(frames, len(found.path), "frame"), 10, 16_000_000)
    return pictures


def _save_all(G: Generator, outdir: Path, targets: list[Any], loss: str, results: Iterator[Any], save: Any) -> None:
    """Write each target's results and a summary of all. The summary is also written if the command is stopped."""
    import numpy as np
    import torch

    import stylegan
    from stylegan.formats.projected import write_projected_w
    from stylegan.tools.projection._folder import errors_of, write_errors

    rows: list[dict[str, Any]] = []
    ws: list[torch.Tensor] = []
    pairs: list[np.ndarray] = []
    try:
        for (file, name), (wanted, found) in zip(targets, results, strict=True):
            pictures = save(outdir / name, wanted, found)
            row: dict[str, Any] = {"file": file, "results": name}
            for stem, picture in pictures.items():
                prefix = "" if stem == "proj" else f"{stem}_"
                row |= {prefix + key: value for key, value in errors_of(G, picture, wanted, loss).items()}
            rows.append(row)
            ws.append(found.ws.clone())
            pairs += [np.hstack([wanted, pictures["proj"]])] * (len(pairs) < _SHOWN)
    finally:
        if rows:
            write_errors(outdir / "errors.csv", rows)
            write_projected_w(outdir / _W_FILE, torch.cat(ws))
            stylegan.save_image(stylegan.tile(pairs, min(len(pairs), 4)), outdir / "grid.png")
    worst, median = max(rows, key=lambda row: row[loss]), np.median([row["psnr"] for row in rows])
    summary = {
        "Projected": f"{len(rows)} pictures, with a median match of {median:.1f} dB",
        "Matched worst": f"{worst['file']}, with a distance of {worst[loss]:.3g} and {worst['psnr']:.1f} dB",
        "Errors": outdir / "errors.csv",
        "Side by side": outdir / "grid.png",
        "All w": outdir / _W_FILE,
    }
    echo_table(summary)


@contextlib.contextmanager
def _steps(count: int) -> Iterator[Callable[[float], None]]:
    def advance(distance: float) -> None:
        bar.set_postfix(distance=f"{distance:.4f}", refresh=False)
        bar.update()

    with progress_bar(None, count, "step") as bar:
        yield advance
