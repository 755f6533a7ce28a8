"""The parts of the page that display something. Each is redrawn, or emptied, when its inputs change."""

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
from stylegan_cli.explorer._jobs import Job
from stylegan_cli.explorer._settings import UNCHANGED, carried_over, controls_for, describe_picture, seed_in
from stylegan_cli.explorer._tabs import BrowserTab, Settings, Values
from stylegan_cli.explorer.drawing import Controls, chosen_label, display_layer, picture_of, w_of
from stylegan_cli.explorer.layout import check_range
from stylegan_cli.explorer.models import Model, ModelStore
from training.reports._overlay import overlaid

_THUMBNAIL = 160  # Pixels.


class Scene(NamedTuple):
    """Everything that one update of the page depends on."""

    models: ModelStore
    components: dict[str, Any]
    tab: BrowserTab
    values: Values
    model: Model
    projected: Tensor | None

    @property
    def controls(self) -> Controls:
        return controls_for(self.model.G, self.values, self.components, self.projected is not None)

    def controls_of(self, settings: Settings, model: Model, projected: Tensor | None) -> Controls:
        """Validate, for `model`, settings that were made with another model."""
        if projected is not None and projected.shape[1:] != (model.G.num_ws, model.G.w_dim):
            raise UserError("The projection was made for a model with another W.")
        return controls_for(model.G, carried_over(settings, model.G), self.components, projected is not None)

    @property
    def record(self) -> dict[str, str]:
        """The metadata for the image's file."""
        controls, origin = self.controls, None if self.projected is None else "A projection"
        record = {"Model": self.model.name, "Description": describe_picture(self.model.G, controls, origin)}
        return record | ({} if origin else {"Seed": str(controls.seed)})

    @property
    def picture_key(self) -> object:
        return self.model.key, self.controls, None if self.projected is None else self.projected.tolist()

    @property
    def other(self) -> Model | None:
        try:
            return self.models.open(self.values["other_model"]) if self.values["other_model"] else None
        except UserError as error:
            raise UserError(f"Second model: {error}") from error


class View(NamedTuple):
    """A part of the page that is redrawn as a whole."""

    panel: str | None  # The panel that must be open for the view to be visible.
    empty: Values  # What its components hold when it has nothing to show.
    key: Callable[[Scene], object]  # Its inputs. The view is redrawn when they change.
    render: Callable[[Scene, Path], Values]  # Returns the components' values, and writes their files to the folder.
    is_slow: bool = True  # Whether the updates before it are sent first, instead of waiting for it.


def _save(pixels: np.ndarray, path: Path) -> str:
    save_image(pixels, path)
    return str(path)


def _download_button(path: object) -> Any:
    return gr.update(value=path and str(path), interactive=bool(path))


def thumbnail_of(pixels: np.ndarray, side: int = _THUMBNAIL) -> Image.Image:
    (image := Image.fromarray(as_rgb(pixels))).thumbnail((side, side))
    return image


def _thumbnails(pictures: list[np.ndarray], captions: list[object], folder: Path) -> list[tuple[str, str]]:
    pairs = enumerate(zip(pictures, captions, strict=True))
    return [
        (_save(np.asarray(thumbnail_of(pixels)), folder / f"{place}.png"), str(text)) for place, (pixels, text) in pairs
    ]


def _picture(scene: Scene, folder: Path) -> Values:
    picture, projection = picture_of(scene.model, scene.controls, scene.projected), scene.tab.projection
    name, origin, match = f"seed{scene.controls.seed:04d}", None, ""
    if projection and scene.projected is not None:
        elsewhere = f", made with {projection.model}" if projection.model != scene.model.label else ""
        name, origin = "proj", f"The projection of {projection.file_name}{elsewhere}"
        if picture.shape == projection.target.shape:
            match = f" As shown, it matches the upload to {psnr(picture, projection.target):.1f} dB."
    write_projected_w(folder / f"{name}_w.npz", w_of(scene.model, scene.controls, scene.projected))
    save_image(picture, file := str(folder / f"{name}.png"), scene.record)
    recipe = f"{scene.model.label}\n{describe_picture(scene.model.G, scene.controls, origin)}{match}"
    return {
        "picture": file,
        "image_file": _download_button(file),
        "w_file": _download_button(folder / f"{name}_w.npz"),
        "recipe": recipe,
    }


def gallery_size(model: Model) -> int:
    """Return how many seeds the gallery shows. A CPU takes about a second for each large image, so it shows fewer."""
    is_slow = math.prod(image_size(model.G)) > 128**2 and next(model.G.parameters()).device.type == "cpu"
    return 6 if is_slow else 24


def _gallery_key(scene: Scene) -> Any:
    plain = scene.values | UNCHANGED | {"seed": 0}
    controls = controls_for(scene.model.G, plain, scene.components, is_projected=False)
    first = seed_in(scene.components["first_seed"], scene.values["first_seed"])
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
            "target": _save(projection.target, folder / "target.png"),
            "status": _progress(projection.job, "step"),
        }
        if (ws := projection.point_for(scene.model.G)) is not None:
            shown["so_far"] = _save(next(synthesize(scene.model.G, ws)), folder / "proj.png")
    return shown


_LAYER_CONTROLS = "layer", "channel", "three_channels", "gain", "normalise"


def _layers(scene: Scene, folder: Path) -> Values:
    chosen = {name: scene.values[name] for name in _LAYER_CONTROLS}
    check_range(scene.components["gain"], chosen["gain"])
    chosen["channel"] = int(chosen["channel"] or 0)
    display = display_layer(scene.model, dataclasses.replace(scene.controls, **chosen), scene.projected)
    files = {name: _save(getattr(display, name), folder / f"{name}.png") for name in ("activations", "spectrum")}
    return files | {"summary": display.summary}


def _comparison_key(scene: Scene) -> object:
    return scene.picture_key, (other := scene.other) and other.key, scene.values["share"], scene.values["blend_from"]


def _comparison(scene: Scene, folder: Path) -> Values:
    shown = VIEWS["comparison"].empty | {
        "left": _save(picture_of(scene.model, scene.controls, scene.projected), folder / "first.png")
    }
    if (other := scene.other) is None:
        return shown | {"comparison": "Choose a second model, such as an earlier snapshot or a fine-tuned one."}
    try:
        controls = scene.controls_of(scene.tab.settings, other, scene.projected)
        shown["right"] = _save(picture_of(other, controls, scene.projected), folder / "second.png")
        check_range(scene.components["share"], share := scene.values["share"])
        mixture = Model("", _blended(scene.model, other, scene.values["blend_from"], share), None)
    except UserError as error:
        return shown | {"comparison": f"{other.label}\nThere is no blend. {error}"}
    mixture.directions = scene.model.directions
    shown["middle"] = _save(picture_of(mixture, scene.controls, scene.projected), folder / "blend.png")
    origin = None if scene.projected is None else "The projection"
    return shown | {"comparison": f"{other.label}\n{describe_picture(other.G, controls, origin)}"}


def _blended(first: Model, second: Model, side: int, share: float) -> Any:
    if not are_related(first.G, second.G):
        raise UserError("Blending needs two models of the same size, of which one was fine-tuned from the other.")
    return blend(first.G, second.G, from_resolution=side or None, share=share)


def usable_picks(scene: Scene) -> dict[int, tuple[Controls, Tensor | None]]:
    """Return the controls and the projected w of each pick that fits this model, by the pick's number."""
    G, picks = scene.model.G, {}
    for number, (settings, projected) in enumerate(scene.tab.picks, 1):
        if projected is None or projected.shape[1:] == (G.num_ws, G.w_dim):
            picks[number] = scene.controls_of(settings, scene.model, projected), projected
    return picks


def _picks(scene: Scene, folder: Path) -> Values:
    picks = usable_picks(scene)
    return {"picks": _thumbnails([picture_of(scene.model, *pick) for pick in picks.values()], list(picks), folder)}


def _film(scene: Scene, folder: Path) -> Values:
    shown = dict(VIEWS["film"].empty)
    if (film := scene.tab.film) and film.model == scene.model.key:
        shown["film_status"] = f"{film.caption} {_progress(film.job, 'frame')}"
        if not film.job.is_running and film.job.latest:
            # The job holds the bytes, since it can outlive the tab that started it.
            for name, data in film.job.latest.items():
                (folder / name).write_bytes(data)
            preview, video, points = (folder / name for name in film.job.latest)
            shown |= {
                "film": str(preview),
                "film_file": _download_button(video),
                "film_w_file": _download_button(points),
            }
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
        {"picture": None, "image_file": _download_button(None), "w_file": _download_button(None), "recipe": ""},
        lambda scene: scene.picture_key,
        _picture,
        is_slow=False,
    ),
    "projection": View(
        "Project",
        {"target": None, "so_far": None, "status": ""},
        lambda scene: (scene.model.key, _job_key(scene.tab.projection)),
        _projection,
        is_slow=False,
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
        {"film": None, "film_status": "", "film_file": _download_button(None), "film_w_file": _download_button(None)},
        lambda scene: (scene.model.key, _job_key(scene.tab.film)),
        _film,
        is_slow=False,
    ),
    "picks": View("Film", {"picks": None}, lambda scene: (scene.model.key, list(map(id, scene.tab.picks))), _picks),
    "curves": View("Curves", {"curves": None, "curves_note": gr.update(visible=False)}, _curves_key, _curves),
    "gallery": View("Seeds", {"gallery": None}, _gallery_key, _gallery),
}
"""The views in the order in which they are sent, so that the image does not wait for the others."""
