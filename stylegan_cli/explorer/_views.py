"""The parts of the page that show something. Each is redrawn when what it is made of has changed, or else emptied."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
import numpy as np
from PIL import Image
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._shapes import image_size
from stylegan.formats.projected import write_projected_w
from stylegan.images import as_rgb, save_image
from stylegan.runs import Run
from stylegan.tools._blending import are_related, blend
from stylegan.tools.projection import psnr
from stylegan.tools.sampling import map_seeds, synthesize
from stylegan_cli.explorer._choices import UNCHANGED, carried_over, controls_for, in_words, seed_in
from stylegan_cli.explorer._tabs import Choices, Job, Tab, Values
from stylegan_cli.explorer.drawing import Controls, chosen_label, draw, picture_of
from stylegan_cli.explorer.layout import check_range
from stylegan_cli.explorer.shelf import Model, Shelf
from training.reports._overlay import overlaid

_THUMBNAIL = 160  # Pixels.


class Scene(NamedTuple):
    """All that one update of the page is drawn from."""

    shelf: Shelf
    parts: dict[str, Any]
    tab: Tab
    values: Values
    model: Model
    projected: Tensor | None

    @property
    def controls(self) -> Controls:
        return controls_for(self.model.G, self.values, self.parts, self.projected is not None)

    def controls_of(self, choices: Choices, model: Model, projected: Tensor | None) -> Controls:
        """For choices that were made with another model."""
        if projected is not None and projected.shape[1:] != (model.G.num_ws, model.G.w_dim):
            raise UserError("The projection was made for a model with another W.")
        return controls_for(model.G, carried_over(choices, model.G), self.parts, projected is not None)

    @property
    def record(self) -> dict[str, str]:
        """For the picture's file."""
        controls, origin = self.controls, None if self.projected is None else "A projection"
        record = {"Model": self.model.name, "Description": in_words(self.model.G, controls, origin)}
        return record | ({} if origin else {"Seed": str(controls.seed)})

    @property
    def picture_key(self) -> object:
        return self.model.key, self.controls, None if self.projected is None else self.projected.tolist()

    @property
    def other(self) -> Model | None:
        try:
            return self.shelf.open(self.values["other_model"]) if self.values["other_model"] else None
        except UserError as error:
            raise UserError(f"Second model: {error}") from error


class View(NamedTuple):
    panel: str | None  # The one that has to be open for it to be seen.
    empty: Values  # What its components hold when it has nothing to show.
    key: Callable[[Scene], object]  # What it is made of.
    render: Callable[[Scene, Path], Values]  # Files go into the folder.


def _file(pixels: np.ndarray, path: Path) -> str:
    save_image(pixels, path)
    return str(path)


def _download(path: object) -> Any:
    return gr.update(value=path and str(path), interactive=bool(path))


def reduced(pixels: np.ndarray, side: int = _THUMBNAIL) -> Image.Image:
    (image := Image.fromarray(as_rgb(pixels))).thumbnail((side, side))
    return image


def _thumbnails(pictures: list[np.ndarray], captions: list[object], folder: Path) -> list[tuple[str, str]]:
    pairs = enumerate(zip(pictures, captions, strict=True))
    return [(_file(np.asarray(reduced(pixels)), folder / f"{place}.png"), str(text)) for place, (pixels, text) in pairs]


def _picture(scene: Scene, folder: Path) -> Values:
    (ws, picture), projection = picture_of(scene.model, scene.controls, scene.projected), scene.tab.projection
    name, origin, match = f"seed{scene.controls.seed:04d}", None, ""
    if projection and scene.projected is not None:
        elsewhere = f", made with {projection.model}" if projection.model != scene.model.label else ""
        name, origin = "proj", f"The projection of {projection.file_name}{elsewhere}"
        if picture.shape == projection.target.shape:
            match = f" As shown, it matches the upload to {psnr(picture, projection.target):.1f} dB."
    write_projected_w(folder / f"{name}_w.npz", ws)
    save_image(picture, file := str(folder / f"{name}.png"), scene.record)
    recipe = f"{scene.model.label}\n{in_words(scene.model.G, scene.controls, origin)}{match}"
    return {
        "picture": file,
        "image_file": _download(file),
        "w_file": _download(folder / f"{name}_w.npz"),
        "recipe": recipe,
    }


def gallery_size(model: Model) -> int:
    """Large pictures take a CPU a second each."""
    is_slow = math.prod(image_size(model.G)) > 128**2 and next(model.G.parameters()).device.type == "cpu"
    return 6 if is_slow else 24


def _gallery_key(scene: Scene) -> Any:
    plain = scene.values | UNCHANGED | {"seed": 0}
    controls = controls_for(scene.model.G, plain, scene.parts, is_projected=False)
    first = seed_in(scene.parts["first_seed"], scene.values["first_seed"])
    return scene.model.key, first, controls.psi, controls.class_idx, int(controls.cutoff)


def _gallery(scene: Scene, folder: Path) -> Values:
    G, (_, first, psi, choice, cutoff) = scene.model.G, _gallery_key(scene)
    scene.tab.gallery = seeds = [seed % 2**32 for seed in range(first, first + gallery_size(scene.model))]
    pictures = synthesize(G, map_seeds(G, seeds, psi, chosen_label(G, choice), cutoff))
    return {"gallery": _thumbnails(list(pictures), list(seeds), folder)}


def _progress(job: Job, unit: str) -> str:
    if job.error:
        return job.error
    if job.is_running:
        return f"At {unit} {job.done} of {job.steps}." if job.done else "Starting. A first use may download a network."
    return (
        f"Finished after {job.done} {unit}s."
        if job.done >= job.steps
        else f"Stopped at {unit} {job.done} of {job.steps}."
    )


def _job_key(work: Any) -> object:
    return work and (work.job, work.job.done, work.job.is_running)


def _projection(scene: Scene, folder: Path) -> Values:
    shown = dict(VIEWS["projection"].empty)
    if projection := scene.tab.projection:
        shown |= {
            "target": _file(projection.target, folder / "target.png"),
            "status": _progress(projection.job, "step"),
        }
        if (ws := projection.point_for(scene.model.G)) is not None:
            shown["so_far"] = _file(next(synthesize(scene.model.G, ws)), folder / "proj.png")
    return shown


_LAYER_CONTROLS = "layer", "channel", "three_channels", "gain", "normalise"


def _layers(scene: Scene, folder: Path) -> Values:
    wishes = {name: scene.values[name] for name in _LAYER_CONTROLS}
    check_range(scene.parts["gain"], wishes["gain"])
    wishes["channel"] = int(wishes["channel"] or 0)
    drawing = draw(scene.model, dataclasses.replace(scene.controls, **wishes), scene.projected)
    files = {name: _file(getattr(drawing, name), folder / f"{name}.png") for name in ("activations", "spectrum")}
    return files | {"summary": drawing.summary}


def _comparison_key(scene: Scene) -> object:
    return scene.picture_key, (other := scene.other) and other.key, scene.values["share"], scene.values["blend_from"]


def _comparison(scene: Scene, folder: Path) -> Values:
    shown = VIEWS["comparison"].empty | {
        "left": _file(picture_of(scene.model, scene.controls, scene.projected)[1], folder / "first.png")
    }
    if (other := scene.other) is None:
        return shown | {"comparison": "Choose a second model, such as an earlier snapshot or a fine-tuned one."}
    try:
        controls = scene.controls_of(scene.tab.choices, other, scene.projected)
        shown["right"] = _file(picture_of(other, controls, scene.projected)[1], folder / "second.png")
        check_range(scene.parts["share"], share := scene.values["share"])
        mixture = Model("", _blended(scene.model, other, scene.values["blend_from"], share), None)
    except UserError as error:
        return shown | {"comparison": f"{other.label}\nThere is no blend. {error}"}
    mixture.directions = scene.model.directions
    shown["middle"] = _file(picture_of(mixture, scene.controls, scene.projected)[1], folder / "blend.png")
    origin = None if scene.projected is None else "The projection"
    return shown | {"comparison": f"{other.label}\n{in_words(other.G, controls, origin)}"}


def _blended(first: Model, second: Model, side: int, share: float) -> Any:
    if not are_related(first.G, second.G):
        raise UserError("That needs two models of which one was trained on from the other, at the same size.")
    return blend(first.G, second.G, from_resolution=side or None, share=share)


def drawn_picks(scene: Scene) -> dict[int, tuple[Tensor, np.ndarray]]:
    """The w and the picture of each pick that this model can draw, by its number."""
    G, drawn = scene.model.G, {}
    for number, (choices, projected) in enumerate(scene.tab.picks, 1):
        if projected is None or projected.shape[1:] == (G.num_ws, G.w_dim):
            drawn[number] = picture_of(scene.model, scene.controls_of(choices, scene.model, projected), projected)
    return drawn


def _picks(scene: Scene, folder: Path) -> Values:
    drawn = drawn_picks(scene)
    return {"picks": _thumbnails([picture for _, picture in drawn.values()], list(drawn), folder)}


def _film(scene: Scene, folder: Path) -> Values:
    shown = dict(VIEWS["film"].empty)
    if (film := scene.tab.film) and film.model == scene.model.key:
        shown["film_status"] = f"{film.caption} {_progress(film.job, 'frame')}"
        if not film.job.is_running and film.job.latest:
            # The job holds the bytes, since it can outlive the tab that started it.
            for name, data in film.job.latest.items():
                (folder / name).write_bytes(data)
            preview, video, points = (folder / name for name in film.job.latest)
            shown |= {"film": str(preview), "film_file": _download(video), "film_w_file": _download(points)}
    return shown


def _runs(scene: Scene) -> dict[str, Path]:
    models = {"Model": scene.model, "Second model": scene.other}
    runs = {one.folder: name for name, one in reversed(models.items()) if one and one.folder}
    return {name: folder for folder, name in reversed(runs.items()) if Run(folder).stats_file.exists()}


def _curves_key(scene: Scene) -> object:
    runs = map(Run, _runs(scene).values())
    return [(file, file.stat().st_size) for run in runs for file in (run.stats_file, *run.score_files())]


def _curves(scene: Scene, folder: Path) -> Values:
    if not (runs := _runs(scene)):
        return {"curves": None, "curves_note": gr.update(visible=True)}
    return {"curves": overlaid(runs, columns=1), "curves_note": gr.update(visible=False)}


VIEWS = {
    "picture": View(
        None,
        {"picture": None, "image_file": _download(None), "w_file": _download(None), "recipe": ""},
        lambda scene: scene.picture_key,
        _picture,
    ),
    "projection": View(
        "Project",
        {"target": None, "so_far": None, "status": ""},
        lambda scene: (scene.model.key, _job_key(scene.tab.projection)),
        _projection,
    ),
    "layers": View(
        "Layers",
        {"activations": None, "spectrum": None, "summary": ""},
        lambda scene: (scene.picture_key, [scene.values[name] for name in _LAYER_CONTROLS]),
        _layers,
    ),
    "comparison": View(
        "Compare", {"left": None, "middle": None, "right": None, "comparison": ""}, _comparison_key, _comparison
    ),
    "film": View(
        "Film",
        {"film": None, "film_status": "", "film_file": _download(None), "film_w_file": _download(None)},
        lambda scene: (scene.model.key, _job_key(scene.tab.film)),
        _film,
    ),
    "picks": View("Film", {"picks": None}, lambda scene: (scene.model.key, list(map(id, scene.tab.picks))), _picks),
    "curves": View("Curves", {"curves": None, "curves_note": gr.update(visible=False)}, _curves_key, _curves),
    "gallery": View("Seeds", {"gallery": None}, _gallery_key, _gallery),
}
"""In the order in which they are sent. The picture does not wait for the others."""
