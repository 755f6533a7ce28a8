"""What the buttons do. Each action changes the tab's state, and returns new values for any controls it changes."""

import copy
import importlib.util
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dnnlib.errors import UserError
from stylegan.formats.projected import write_projected_w
from stylegan.formats.video_file import write_video
from stylegan.images import enlarge, save_image
from stylegan.perception.weights import Unavailable
from stylegan.tools.animation import interpolate
from stylegan.tools.projection import Schedule, read_target, search
from stylegan_cli.explorer._jobs import Job
from stylegan_cli.explorer._settings import UNCHANGED, check_label, seed_in
from stylegan_cli.explorer._tabs import FilmTask, Pick, ProjectionTask, Values
from stylegan_cli.explorer._views import Scene, gallery_size, thumbnail_of, usable_picks
from stylegan_cli.explorer.drawing import chosen_label, picture_of, w_of
from stylegan_cli.explorer.layout import check_range

_FPS, _MORPH_SEEDS, _MAX_PICKS = 25, 4, 32
_PREVIEW_SIDE, _MIN_VIDEO_SIDE = 320, 256


def capture(scene: Scene, capture_dir: Path) -> Values:
    capture_dir.mkdir(parents=True, exist_ok=True)
    paths = (capture_dir / f"{number:05d}.png" for number in itertools.count())
    path = next(path for path in paths if not path.exists())
    save_image(picture_of(scene.model, scene.controls, scene.projected), path, scene.record)
    scene.tab.notice = f"Saved {path}"
    return {}


def turn_page(scene: Scene, step: int) -> Values:
    first = seed_in(scene.components["first_seed"], scene.values["first_seed"])
    return {"first_seed": max(first + step * gallery_size(scene.model), 0) % 2**32}


def choose_seed(scene: Scene, place: int) -> Values:
    scene.tab.shows_projection = False
    return {"seed": scene.tab.gallery[place]} if place < len(scene.tab.gallery) else {}


def show_projection(scene: Scene, is_shown: bool) -> Values:
    scene.tab.shows_projection = is_shown
    return {}


def project(scene: Scene, upload: dict[str, Any] | None) -> Values:
    tab = scene.tab
    if (file := Path(upload["path"]) if upload else tab.upload) is None:
        raise UserError("Upload an image first.")
    G, values = scene.model.G, scene.values
    check_range(scene.components["steps"], values["steps"])
    check_label(G, values["class_idx"])
    try:
        target = read_target(G, file)
    except UserError as error:
        raise UserError(str(error).replace(str(file), file.name)) from error
    schedule, loss = Schedule(num_steps=int(values["steps"])), values["loss"]
    options = search._Options(space=values["space"], loss=loss, class_idx=chosen_label(G, values["class_idx"]))
    steps = search._search(copy.deepcopy(G), [target], schedule, options)

    def work(report: Callable[[Any], None]) -> None:
        try:
            for ws, _ in steps:
                report(ws.expand(-1, G.num_ws, -1))
        except Unavailable as error:
            way_out = "Choose resnet18, which is smaller" if loss == "lpips" else "Check the connection, and try again"
            raise UserError(f"Loss: the network for {loss} could not be downloaded or read. {way_out}.") from error

    tab.stop_projection()
    if tab.projection and tab.projection.job.done:
        tab.earlier_projection = tab.projection
    tab.projection = ProjectionTask(Job(schedule.num_steps, work), target, file.name, scene.model.label)
    tab.shows_projection, tab.upload = True, file
    if any(values[name] != neutral for name, neutral in UNCHANGED.items()):
        scene.tab.notice = "The mix, edit, noise and move were reset, so that you see the projection itself."
    return UNCHANGED


def stop(scene: Scene) -> Values:
    scene.tab.stop_projection()
    return {}


def add_pick(scene: Scene) -> Values:
    if len(scene.tab.picks) >= _MAX_PICKS:
        raise UserError(f"There is room for {_MAX_PICKS} picks. Remove some in the Film tab.")
    scene.controls  # noqa: B018  # Raises if there is no image to pick.
    scene.tab.picks.append(Pick(scene.tab.settings, scene.projected))
    scene.tab.notice = f"This is pick {len(scene.tab.picks)}. The Film tab shows them all."
    return {}


def remove_picks(scene: Scene, count: int = _MAX_PICKS) -> Values:
    del scene.tab.picks[-count:]
    scene.tab.sent["picks"] = "outdated"  # The view's key holds ids, which a later pick could reuse.
    return {}


def play_morph(scene: Scene) -> Values:
    """Start a film from the current image through the next seeds, with the same settings."""
    points, seeds = [w_of(scene.model, scene.controls, scene.projected)], []
    for step in range(1, _MORPH_SEEDS):
        seeds.append((scene.controls.seed + step) % 2**32)
        following = scene._replace(values=scene.values | {"seed": seeds[-1]}, projected=None)
        points.append(w_of(scene.model, following.controls))
    start = f"seed {scene.controls.seed}" if scene.projected is None else "the projection"
    return _start_film(scene, points, f"A morph from {start} through the seeds {', '.join(map(str, seeds))}.")


def make_film(scene: Scene) -> Values:
    if len(picks := usable_picks(scene)) < 2:
        raise UserError("A film needs two picks or more. Under the image, press Add to the picks.")
    return _start_film(scene, [w_of(scene.model, *pick) for pick in picks.values()], f"A film of {len(picks)} picks.")


def _start_film(scene: Scene, points: list[torch.Tensor], caption: str) -> Values:
    check_range(scene.components["seconds"], seconds := scene.values["seconds"])
    G, ws = copy.deepcopy(scene.model.G), torch.cat(points)
    frames = interpolate(G, range(len(ws)), points=ws, w_frames=round(seconds * _FPS), constant_speed=True)

    def work(report: Callable[[Any], None]) -> None:
        previews = []

        def enlarged() -> Iterator[np.ndarray]:
            for number, frame in enumerate(frames):
                if number:  # One report is left for the finished files.
                    report(None)
                previews.append(thumbnail_of(frame, _PREVIEW_SIDE))
                yield enlarge(frame, max(_MIN_VIDEO_SIDE // max(frame.shape[:2]), 1))

        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder, "film.mp4" if importlib.util.find_spec("av") else "film.gif")
            write_video(video, enlarged(), _FPS)
            write_projected_w(keyframes := Path(folder, "film_w.npz"), ws)
            options = {"save_all": True, "duration": 1000 // _FPS, "quality": 95, "method": 0}
            previews[0].save(preview := io.BytesIO(), "WEBP", append_images=previews[1:], **options)
            report({"film.webp": preview.getvalue()} | {file.name: file.read_bytes() for file in (video, keyframes)})

    stop_film(scene)
    scene.tab.film = FilmTask(Job(len(frames), work), scene.model.key, caption)
    return {}


def stop_film(scene: Scene) -> Values:
    scene.tab.stop_film()
    return {}
