"""`stylegan video`."""

from pathlib import Path
from typing import Any

import click

from stylegan._protocol import Generator
from stylegan._shapes import Size, image_size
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
    warn,
)


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@flags.network
@click.option("--seeds", type=parse_range, metavar="LIST", help="The pictures to pass through.")
@click.option(
    "--projected-w", metavar="FILE", multiple=True, help="Points of W in place of seeds. Give it once for each file."
)
@click.option("--output", type=parse_path, metavar="FILE", required=True, help="An .mp4 or a .gif.")
@click.option("--grid", type=parse_size, metavar="WxH", help="Cells, which share out the seeds.  [default: 1x1]")
@click.option("--num-keyframes", type=Count(), help="Seeds per cell, repeated or cut to fit.")
@click.option("--shuffle-seed", type=flags.SEED, help="Shuffle the seeds with this.")
@click.option("--w-frames", type=Count(), default=120, help="Frames from one seed to the next.")
@click.option("--time-lapse", is_flag=True, help="Show the seeds in each snapshot of the run that --network names.")
@click.option("--fps", type=Between(0.1, 240), help="Frames per second.  [default: 60, or 4 for a time-lapse]")
@click.option("--scale", type=click.IntRange(1, 32), default=1, help="Enlarge each pixel this many times.")
@flags.truncation
@flags.class_choice
@flags.computing
@flags.model_flags
def video(network: str, output: Path, time_lapse: bool, fps: float | None, scale: int, **options: Any) -> None:
    """Make a looping video that morphs from seed to seed, or a time-lapse of training.

    \b
    python gen_video.py --network=network-snapshot-000100.pkl --seeds=0-31 --grid=4x2 --output=walk.mp4
    python gen_video.py --network=training-runs/00000-faces --seeds=0-15 --time-lapse --output=training.gif
    """
    if (options["seeds"] is None) == (not options.get("projected_w")):
        raise click.UsageError("Give either --seeds, such as --seeds=0-15, or --projected-w.")
    if time_lapse and options.pop("projected_w", None):
        raise click.UsageError("A point of W belongs to one snapshot, so a time-lapse needs --seeds.")

    import stylegan
    from stylegan.formats.video_file import check_video_path
    from stylegan.images import enlarge

    check_video_path(output)
    with stylegan.use_precision(options.pop("precision")):
        count, frames = (_time_lapse if time_lapse else _walk)(network, output, scale, **options)
        output.parent.mkdir(parents=True, exist_ok=True)
        enlarged = (enlarge(frame, scale) for frame in progress_bar(frames, count, "frame"))
        stylegan.write_video(output, enlarged, fps or (4 if time_lapse else 60))
    click.echo(f"Wrote {count} frames to {output}")


def _check_frames(output: Path, scale: int, G: Generator, grid: Size) -> None:
    """Before the work that leads to the first of them."""
    from stylegan.formats.video_file import _check_frame_size

    width, height = image_size(G)
    _check_frame_size(output, scale * grid[0] * width, scale * grid[1] * height)


def _walk(
    network: str,
    output: Path,
    scale: int,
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
    frames = stylegan.interpolate(G, keyframes, columns=grid[0], class_idx=known_class(G, class_idx), **options)
    return keyframes.shape[1] * options["w_frames"], frames


def _time_lapse(
    network: str,
    output: Path,
    scale: int,
    seeds: list[int],
    grid: tuple[int, int] | None,
    num_keyframes: int | None,
    shuffle_seed: int | None,
    w_frames: int,
    **options: Any,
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
    _check_frames(output, scale, stylegan.load(snapshots[0], "cpu"), grid)
    return len(snapshots), stylegan.time_lapse(snapshots, seeds, columns=grid[0], **options)
