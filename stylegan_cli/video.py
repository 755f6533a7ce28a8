"""`stylegan video`."""

from pathlib import Path
from typing import Any

import click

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


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@flags.network
@click.option("--seeds", type=parse_range, metavar="LIST", help="The pictures to pass through.")
@click.option(
    "--projected-w", metavar="FILE", multiple=True, help="Points of W in place of seeds. Give it once for each file."
)
@click.option("--keyframes", type=parse_path, metavar="FILE", help="A TOML or JSON file of pictures and their times.")
@click.option(
    "--output", metavar="FILE|FOLDER/", required=True, help="An .mp4, .webm, .prores.mov or .gif, or a folder for PNGs."
)
@click.option("--grid", type=parse_size, metavar="WxH", help="Cells, which share out the seeds.  [default: 1x1]")
@click.option("--num-keyframes", type=Count(), help="Seeds per cell, repeated or cut to fit.")
@click.option("--shuffle-seed", type=flags.SEED, help="Shuffle the seeds with this.")
@click.option("--w-frames", type=Count(), default=120, help="Frames from one seed to the next.")
@click.option("--constant-speed", is_flag=True, help="Move evenly, without slowing down near each keyframe.")
@click.option("--path", type=click.Choice(FILM_PATHS), default="spline", help="A circle takes three seeds a cell.")
@click.option("--once", is_flag=True, help="End on the last of the --keyframes, and do not lead back to the first.")
@click.option("--audio", type=parse_path, metavar="FILE", help="Move the picture with this sound, and keep the sound.")
@click.option("--audio-strength", type=Between(0, 10), default=1.0, help="How far the sound pushes the picture.")
@click.option("--time-lapse", is_flag=True, help="Show the seeds in each snapshot of the run that --network names.")
@click.option("--fps", type=Between(0.1, 240), help="Frames per second.  [default: 60, or 4 for a time-lapse]")
@click.option("--scale", type=click.IntRange(1, 32), default=1, help="Enlarge each pixel this many times.")
@flags.truncation
@flags.class_choice
@flags.computing
@flags.model_flags
def video(network: str, output: str | Path, time_lapse: bool, fps: float | None, scale: int, **options: Any) -> None:
    """Make a video that morphs from picture to picture, or a time-lapse of training.

    \b
    python gen_video.py --network=network-snapshot-000100.pkl --seeds=0-31 --grid=4x2 --output=walk.mp4
    python gen_video.py --network=network-snapshot-000100.pkl --seeds=0-15 --audio=song.mp3 --output=song.mp4
    python gen_video.py --network=training-runs/00000-faces --seeds=0-15 --time-lapse --output=training.gif
    """
    if sum(bool(options.get(name)) for name in ("seeds", "projected_w", "keyframes")) != 1:
        raise click.UsageError("Give either --seeds, such as --seeds=0-15, or --projected-w, or --keyframes.")
    if time_lapse and options.get("projected_w"):
        raise click.UsageError("A point of W belongs to one snapshot, so a time-lapse needs --seeds.")
    make = _time_lapse if time_lapse else _from_keyframes if options.get("keyframes") else _walk
    kind, unused = _UNUSED_OPTIONS[make]
    values = {f"--{name.replace('_', '-')}": options.pop(name, None) for name in unused}
    if given := [flag for flag, value in values.items() if value is not False and value not in (None, "spline")]:
        raise click.UsageError(f"{kind} cannot use {' or '.join(given)}. Leave that out.")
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
    """Before the work that leads to the first of them."""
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
