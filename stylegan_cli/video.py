"""`stylegan video`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from stylegan._protocol import Generator
from stylegan._shapes import Size, image_size
from stylegan.choices import FILM_PATHS
from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Between,
    Command,
    Count,
    known_class,
    parse_path,
    parse_range,
    parse_size,
    progress_bar,
    refuse_overwriting,
    warn,
)

_TOPICS = {
    "Basics": ["network", "output", "fps", "scale", "trunc", "class"],
    "What to show": ["seeds", "projected-w", "keyframes", "time-lapse", "grid", "num-keyframes", "shuffle-seed"],
    "Motion": ["w-frames", "constant-speed", "path", "once", "audio", "audio-strength"],
}


@click.command(cls=Command, topics=_TOPICS, context_settings=HELP | {"show_default": True})
@flags.network
@click.option(
    "--seeds", type=parse_range, metavar="LIST", help="The seeds of the images to pass through, such as 0-15."
)
@click.option(
    "--projected-w",
    metavar="FILE",
    multiple=True,
    help="Pass through the latents w in this file instead of seeds. Give it once for each file.",
)
@click.option(
    "--keyframes",
    type=parse_path,
    metavar="FILE",
    help="A TOML or JSON file that lists the images to pass through, and their timing.",
)
@click.option(
    "--output",
    metavar="FILE|FOLDER/",
    required=True,
    help="The video to write: an .mp4, .webm, .prores.mov or .gif file, or a folder for PNG frames.",
)
@click.option(
    "--grid",
    type=parse_size,
    metavar="WxH",
    help="Show a grid of this many columns and rows. The seeds are divided among its cells.  [default: 1x1]",
)
@click.option(
    "--num-keyframes",
    type=Count(),
    help="How many seeds each cell passes through. The list of seeds is repeated or cut to fit.",
)
@click.option("--shuffle-seed", type=flags.SEED, help="Shuffle the order of the seeds, using this random seed.")
@click.option("--w-frames", type=Count(), default=120, help="The number of frames from one keyframe to the next.")
@click.option("--constant-speed", is_flag=True, help="Move evenly, without slowing down near each keyframe.")
@click.option(
    "--path",
    type=click.Choice(FILM_PATHS),
    default="spline",
    help="The shape of the path through the seeds. A circle needs three seeds for each cell.",
)
@click.option("--once", is_flag=True, help="End on the last of the --keyframes, instead of looping back to the first.")
@click.option(
    "--audio",
    type=parse_path,
    metavar="FILE",
    help="Make the image react to this sound file, which also becomes the soundtrack.",
)
@click.option("--audio-strength", type=Between(0, 10), default=1.0, help="How strongly the image reacts to --audio.")
@click.option(
    "--time-lapse",
    is_flag=True,
    help="Show the progress of training: one frame for each snapshot of the run that --network names.",
)
@click.option("--fps", type=Between(0.1, 240), help="Frames per second.  [default: 60, or 4 for a time-lapse]")
@click.option("--scale", type=click.IntRange(1, 32), default=1, help="Enlarge each pixel this many times.")
@flags.truncation
@flags.class_choice
@flags.computing
@flags.model_flags
def video(network: str, output: str | Path, time_lapse: bool, fps: float | None, scale: int, **options: Any) -> None:
    """Make a video that morphs from image to image, or a time-lapse of training.

    \b
    stylegan video --network=network-snapshot-000100.pkl --seeds=0-31 --grid=4x2 --output=walk.mp4
    stylegan video --network=network-snapshot-000100.pkl --seeds=0-15 --audio=song.mp3 --output=song.mp4
    stylegan video --network=training-runs/00000-faces --seeds=0-15 --time-lapse --output=training.gif
    """
    if sum(bool(options.get(name)) for name in ("seeds", "projected_w", "keyframes")) != 1:
        raise click.UsageError("Give either --seeds, such as --seeds=0-15, or --projected-w, or --keyframes.")
    if time_lapse and options.get("projected_w"):
        raise click.UsageError("A latent w belongs to one snapshot, so a time-lapse needs --seeds.")
    make = _time_lapse if time_lapse else _from_keyframes if options.get("keyframes") else _walk
    kind, unused = _UNUSED_OPTIONS[make]
    values = {f"--{name.replace('_', '-')}": options.pop(name, None) for name in unused}
    if given := [flag for flag, value in values.items() if value is not False and value not in (None, "spline")]:
        raise click.UsageError(f"{kind} cannot use {' or '.join(given)}. Leave that out.")
    if time_lapse and click.get_current_context().get_parameter_source("w_frames") != ParameterSource.DEFAULT:
        warn("--w-frames is ignored: a time-lapse has one frame for each snapshot. --fps sets its speed.")
    if options.get("audio_strength", 1) != 1 and not options.get("audio"):
        warn("--audio-strength is ignored without --audio.")

    import stylegan
    from stylegan.formats.video_file import check_video_path
    from stylegan.images import enlarge

    check_video_path(output)
    refuse_overwriting(filter(None, [options.get("audio")]), [Path(output)])
    fps = fps or (4 if time_lapse else 60)
    with stylegan.use_precision(options.pop("precision")):
        count, frames = make(network, output, scale, fps, **options)
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        enlarged = (enlarge(frame, scale) for frame in progress_bar(frames, count, "frame"))
        stylegan.write_video(output, enlarged, fps, audio=options.get("audio"))
    click.echo(f"Wrote {count} frames to {output}")


def _check_frames(output: str | Path, scale: int, G: Generator, grid: Size) -> None:
    """Refuse frames that are too large for the format, before any time is spent on computing them."""
    from stylegan.formats.video_file import _check_frame_size

    width, height = image_size(G)
    _check_frame_size(output, scale * grid[0] * width, scale * grid[1] * height)


def _walk(
    network: str,
    output: str | Path,
    scale: int,
    fps: float,
    seeds: list[int],
    grid: tuple[int, int] | None,
    num_keyframes: int | None,
    shuffle_seed: int | None,
    device: str,
    class_idx: str | None,
    projected_w: tuple[str, ...] = (),
    **options: Any,
) -> tuple[int, Any]:
    import numpy as np

    import stylegan
    from stylegan.formats.projected import read_points
    from stylegan.tools.animation import keyframe_seeds

    grid, G = grid or (1, 1), stylegan.load(network, device)
    if projected_w:
        options["points"] = np.concatenate([read_points(file, G) for file in projected_w])
        seeds = list(range(len(options["points"])))
        cells = grid[0] * grid[1]
        if len(seeds) < 2 or (len(seeds) % cells and not num_keyframes):
            raise click.UsageError(
                f"This video needs two points of W or more, and as many for each cell, but there are {len(seeds)} for "
                f"a grid of {grid[0]}x{grid[1]}. Give --projected-w once more for each further file."
            )
        if options["truncation_psi"] != 1 or class_idx is not None:
            warn("--trunc and --class are ignored with --projected-w.")
    keyframes = keyframe_seeds(seeds, grid, num_keyframes, shuffle_seed)
    _check_frames(output, scale, G, grid)
    film = stylegan.interpolate(G, keyframes, columns=grid[0], class_idx=known_class(G, class_idx), fps=fps, **options)
    return len(film), film


def _from_keyframes(network: str, output: str | Path, scale: int, fps: float, **options: Any) -> tuple[int, Any]:
    import stylegan
    from stylegan.formats.video_file import _stored_rate

    G, fps = stylegan.load(network, options["device"]), _stored_rate(output, fps)
    _check_frames(output, scale, G, (1, 1))
    class_idx, seconds = known_class(G, options["class_idx"]), options["w_frames"] / fps
    first = stylegan.Keyframe(0, class_idx, options["truncation_psi"], seconds=seconds)
    motion = {name: options[name] for name in ("constant_speed", "audio", "audio_strength")}
    keyframes = stylegan.read_keyframes(G, options["keyframes"], first)
    film = stylegan.animate(G, keyframes, fps=fps, loop=not options["once"], **motion)
    return len(film), film


def _time_lapse(
    network: str,
    output: str | Path,
    scale: int,
    fps: float,
    seeds: list[int],
    grid: tuple[int, int] | None,
    num_keyframes: int | None,
    shuffle_seed: int | None,
    class_idx: str | None,
    truncation_psi: float,
    device: str,
    **_: Any,
) -> tuple[int, Any]:
    import stylegan
    from stylegan.images import _columns_and_rows
    from stylegan.runs import snapshots_of_newest_run

    if num_keyframes or shuffle_seed is not None or (grid and grid[0] * grid[1] != len(seeds)):
        raise click.UsageError(
            "A time-lapse has a cell for each seed, and no keyframes. Leave out --grid and those flags."
        )
    snapshots = snapshots_of_newest_run(parse_path(network))
    grid = _columns_and_rows(len(seeds), grid[0] if grid else None)
    _check_frames(output, scale, G := stylegan.load(snapshots[0], "cpu"), grid)
    sampling: dict[str, Any] = {"class_idx": known_class(G, class_idx), "truncation_psi": truncation_psi}
    return len(snapshots), stylegan.time_lapse(snapshots, seeds, columns=grid[0], device=device, **sampling)


_UNUSED_OPTIONS: dict[Any, tuple[str, list[str]]] = {
    _walk: ("A walk through seeds, which always loops,", ["keyframes", "once"]),
    _from_keyframes: ("A film from keyframes", ["grid", "num_keyframes", "shuffle_seed", "path"]),
    _time_lapse: ("A time-lapse", ["keyframes", "once", "path", "constant_speed", "audio"]),
}
