"""`stylegan project`."""

import itertools
from pathlib import Path
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan.choices import PERCEPTUAL_LOSSES, SPACES, TRANSFORMS
from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Command,
    Count,
    known_class,
    make_outdir,
    parse_path,
    refuse_overwriting,
    warn,
)

_RESULTS = ("target.png", "proj.png", "tuned.png", "tuned.pkl")


_TOPICS = {
    "Basics": ["network", "target", "outdir", "class", "save-video", "batch"],
    "Framing the target": ["transform", "padding"],
    "The search": ["num-steps", "space", "loss", "fit-noise", "tune-steps", "seed"],
}


@click.command(cls=Command, topics=_TOPICS, context_settings=HELP | {"show_default": True})
@flags.network
@click.option(
    "--target", type=parse_path, metavar="PATH", required=True, help="The image to match, or a folder of images."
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
    help="After the search, tune the network itself to the image for this many steps. Try 350.",
)
@click.option("--seed", type=flags.SEED, default=303, help="The random seed of the search.")
@click.option(
    "--save-video", type=bool, metavar="BOOL", help="Show the search in proj.mp4.  [default: 1, or 0 for a folder]"
)
@click.option(
    "--batch",
    type=Count(),
    help="How many images of a folder to project at once. The default depends on the resolution.",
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
    """Find the latent w that reproduces an image, or each image of a folder.

    The commands generate and video take the result as --projected-w.

    \b
    stylegan project --network=network-snapshot-000100.pkl --target=photo.jpg --outdir=out
    stylegan project --network=network-snapshot-000100.pkl --target=photos/ --outdir=out
    """
    import stylegan
    from stylegan.formats.snapshot import file_of
    from stylegan.formats.video_file import check_video_path
    from stylegan.tools._image_files import model_name
    from stylegan.tools._noise import has_noise
    from stylegan.tools.projection import Schedule, psnr, search
    from stylegan_cli._projection_files import W_FILE, ResultWriter, read_targets, result_folders, step_progress

    save_video = not target.is_dir() if save_video is None else save_video
    try:
        if save_video:
            check_video_path("proj.mp4")
    except UserError as error:
        raise UserError(f"{error}\nOr add --save-video=0.") from error
    if target.is_dir() and outdir.resolve().is_relative_to(target.resolve()):
        raise UserError(f"Results in {outdir} would be mistaken for images of {target}. Choose an --outdir outside it.")
    G = stylegan.load(source := file_of(network), device)
    if options["fit_noise"] and not has_noise(G):
        warn("--fit-noise is ignored: this network has no noise inputs. Only StyleGAN2 has them.")
        options["fit_noise"] = False
    if options["fit_noise"] and (options.get("batch") or 1) > 1:
        warn("--batch is ignored: --fit-noise takes one image at a time.")
    folders = result_folders(target, outdir)
    results = (folder / name for folder in folders.values() for name in _RESULTS if tune_steps or "tuned" not in name)
    refuse_overwriting([target, network], results)
    unread = read_targets(G, target, folders, transform=transform, padding=padding)
    first = next(unread)  # An unreadable target is reported before any folder is made.
    to_search, targets = itertools.tee(itertools.chain([first], unread))

    make_outdir(outdir)
    method = f"{num_steps} steps in {options['space']} with {options['loss']}, seed {options['seed']}"
    record = {"Model": model_name(source), "Projection": method}
    writer = ResultWriter(G, record, options["loss"], tune_steps, save_video)
    options |= {"class_idx": known_class(G, class_idx), "schedule": Schedule(num_steps=num_steps)}
    batches = -(-len(folders) // search._batch_size(G, options.get("batch"), options["fit_noise"]))
    with stylegan.use_precision(precision), step_progress(num_steps * batches) as progress:
        found = stylegan.project_many(G, (one.pixels for one in to_search), progress=progress, **options)
        if target.is_dir():
            writer.write_all(target, outdir, zip(targets, found, strict=True))
            return
        for name, picture in writer.write(first, next(found)).items():
            click.echo(f"{outdir / name}.png matches the target to {psnr(picture, first.pixels):.1f} dB")
    click.echo(f"Its w is {outdir / W_FILE}" + (f", also for {outdir / 'tuned.pkl'}" if tune_steps else ""))
