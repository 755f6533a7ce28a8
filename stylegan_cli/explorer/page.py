"""What the page does when it is used."""

import dataclasses
import functools
import itertools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from dnnlib.errors import UserError
from stylegan.formats.projected import write_projected_w
from stylegan.images import save_image
from stylegan.runs import Run
from stylegan.tools.projection import Schedule, project, psnr, read_target
from stylegan.tools.sampling import synthesize
from stylegan_cli.common import memory_advice
from stylegan_cli.explorer.drawing import Controls, Drawing, chosen_label, draw
from stylegan_cli.explorer.layout import LOOK, check_range, fitted, lay_out
from stylegan_cli.explorer.shelf import Shelf
from training.reports import curves

__all__ = ["LOOK", "build_page"]

Values = dict[str, Any]
"""Values of components, or updates for them, by their names in the layout."""

_KEPT = 50  # Drawings on disk.
_CONTROLS = [field.name for field in dataclasses.fields(Controls)]
_VIEW = ["model", "projected", *_CONTROLS]
_SHOWN = ["picture", "activations", "spectrum", "summary", "image_file", "w_file"]
_FITTED = ["class_idx", "layer", "mix_styles", "edit_styles", "noise", "noise_seed", "x", "y", "angle", "curves"]


class _Actions:
    def __init__(self, shelf: Shelf, folder: Path, capture_dir: Path) -> None:
        self.shelf, self.folder, self.capture_dir = shelf, folder, capture_dir
        self._made: list[Path] = []

    def refresh(self, values: Values) -> Values:
        return {"model": gr.update(choices=self.shelf.labels())}

    def open(self, values: Values) -> Values:
        model = self.shelf.open(values["model"])
        plot = curves.figure(model.folder) if model.folder and Run(model.folder).stats_file.exists() else None
        updates = fitted(model, values["class_idx"], values["layer"], values["mix_styles"])
        return updates | {"curves": plot, "projected": None}

    def show(self, values: Values) -> Values:
        drawing, folder = self._draw(values), Path(tempfile.mkdtemp(dir=self.folder))
        self._made.append(folder)
        if len(self._made) > _KEPT:
            shutil.rmtree(self._made.pop(0), ignore_errors=True)
        name = f"seed{values['seed']:04d}" if values["projected"] is None else "proj"
        files = {"picture": f"{name}.png", "activations": "activations.png", "spectrum": "spectrum.png"}
        for part, file in files.items():
            save_image(getattr(drawing, part), folder / file)
        files |= {"image_file": files["picture"], "w_file": f"{name}_w.npz"}
        write_projected_w(folder / files["w_file"], drawing.ws)
        return {part: str(folder / file) for part, file in files.items()} | {"summary": drawing.summary}

    def capture(self, values: Values) -> Values:
        self.capture_dir.mkdir(parents=True, exist_ok=True)
        paths = (self.capture_dir / f"{number:05d}.png" for number in itertools.count())
        path = next(path for path in paths if not path.exists())
        save_image(self._draw(values).picture, path)
        return {"message": f"Saved {path}"}

    def project(self, values: Values) -> Values:
        if not values["upload"]:
            raise UserError("Upload a picture first.")
        G, upload, steps = self.shelf.open(values["model"]).G, Path(values["upload"]), int(values["steps"])
        try:
            target = read_target(G, upload)
        except UserError as error:
            raise UserError(str(error).replace(str(upload), upload.name)) from error
        bar, done = gr.Progress(), itertools.count(1)
        options = {"space": values["space"], "loss": values["loss"]}
        options["class_idx"] = chosen_label(G, values["class_idx"])
        ws = project(G, target, Schedule(num_steps=steps), **options, progress=lambda _: bar((next(done), steps))).ws
        match = psnr(next(synthesize(G, ws)), target)
        return {
            "projected": ws,
            "message": f"The projection matches to {match:.1f} dB, and now stands in for the seed.",
        }

    def forget(self, values: Values) -> Values:
        return {"projected": None}

    def _draw(self, values: Values) -> Drawing:
        controls = Controls(**{name: values[name] for name in _CONTROLS})
        return draw(self.shelf.open(values["model"]), controls, values["projected"])


def build_page(shelf: Shelf, folder: Path, capture_dir: Path) -> gr.Blocks:
    """Files for the browser are made in `folder`."""
    actions = _Actions(shelf, folder, capture_dir)
    with gr.Blocks(title="Evergreen StyleGAN", analytics_enabled=False, fill_width=True) as page:
        ui = lay_out(shelf.labels())
        ui.projected = gr.State()
        on = functools.partial(_listener, vars(ui))
        show = on(actions.show, _VIEW, _SHOWN)
        # `input` would miss a slider's reset button.
        gr.on([getattr(ui, name).change for name in _CONTROLS], trigger_mode="always_last", **show)
        redraw = on(actions.show, _VIEW, _SHOWN, keeps_message=True)
        choices = ["model", "class_idx", "layer", "mix_styles"]
        gr.on([page.load, ui.model.change], **on(actions.open, choices, [*_FITTED, "projected"])).then(**redraw)
        asked = ["model", "upload", "steps", "space", "loss", "class_idx"]
        ui.project.click(**on(actions.project, asked, ["projected"]) | {"show_progress": "full"}).then(**redraw)
        ui.forget.click(**on(actions.forget, [], ["projected"])).then(**redraw)
        ui.capture.click(**on(actions.capture, _VIEW, []))
        ui.refresh.click(**on(actions.refresh, [], ["model"]))
    return page


def _listener(
    parts: dict[str, Any],
    action: Callable[[Values], Values],
    reads: Sequence[str],
    writes: Sequence[str],
    keeps_message: bool = False,
) -> dict[str, Any]:
    """The keywords of an event that runs `action`. Gradio's own pop-ups would take a message for HTML."""

    def run(*values: Any) -> dict[Any, Any]:
        named = dict(zip(reads, values, strict=True))
        try:
            for name, value in named.items():
                check_range(parts[name], value)
            updates = {"message": gr.skip() if keeps_message else ""} | action(named)
        except (UserError, OSError) as error:
            updates = {"message": str(error)}
        except (MemoryError, RuntimeError) as error:
            if not (advice := memory_advice(error)):
                raise
            updates = {"message": advice}
        return {parts[name]: update for name, update in updates.items()}

    return {
        "fn": run,
        "inputs": [parts[name] for name in reads],
        "outputs": [parts[name] for name in (*writes, "message")],
        "concurrency_id": "network",  # One at a time: hooks and the transform belong to a network that all share.
        "show_progress": "hidden",
        "api_visibility": "private",
    }
