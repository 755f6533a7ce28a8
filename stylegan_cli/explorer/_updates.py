"""Updating the page. Every event runs its action, if it has one, and then redraws whatever has become outdated."""

from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr

from dnnlib.errors import UserError
from stylegan.tools._blending import layer_resolutions
from stylegan.tools._noise import has_noise
from stylegan.tools.sampling import can_move
from stylegan_cli.explorer._jobs import message_for
from stylegan_cli.explorer._settings import carried_over, remembered
from stylegan_cli.explorer._tabs import BrowserTab, BrowserTabs, Values
from stylegan_cli.explorer._views import VIEWS, Scene
from stylegan_cli.explorer.drawing import IMAGE, layer_names
from stylegan_cli.explorer.layout import label_options
from stylegan_cli.explorer.models import Model, ModelStore

Action = Callable[[Scene], Values]


class PageUpdater:
    """Computes the updates for the components of the page. One instance serves all browser tabs."""

    def __init__(self, models: ModelStore, components: dict[str, Any], tabs: BrowserTabs) -> None:
        self._models, self._components, self._tabs = models, components, tabs

    def update(self, tab: BrowserTab, values: Values, action: Action | None = None) -> Iterator[Values]:
        """Run `action`, and yield updates: first for the controls and the image, then for each slow view."""
        if action or values != tab.settings.values:
            tab.notice = ""
        updates: Values = {}
        try:
            model = self._open(values["model"])
        except Exception as error:
            tab.settings, tab.sent = tab.settings._replace(values=values), {}
            empty = {name: value for view in VIEWS.values() for name, value in view.empty.items()}
            yield empty | {"message": message_for(error), "timer": gr.update(active=False)}
            return
        if tab.sent.get("model") != model.key:
            values, updates = self._switch_model(tab, values, model)
        # The slider's reset button sets it to its initial maximum.
        elif isinstance(values["cutoff"], int | float) and values["cutoff"] > model.G.num_ws:
            values, updates = values | {"cutoff": model.G.num_ws}, {"cutoff": gr.update(value=model.G.num_ws)}
        tab.settings = remembered(values, model.G, tab.settings)
        if action:
            try:
                changes = action(self._scene(tab, model))
            except Exception as error:
                changes, tab.notice = {}, message_for(error)
            tab.settings = tab.settings._replace(values=values | changes)
            updates = _merged(updates, {name: gr.update(value=value) for name, value in changes.items()})
        if tab.earlier_projection and (last := tab.projection) and not (last.job.is_running or last.job.done):
            tab.projection, tab.earlier_projection = tab.earlier_projection, None
            tab.notice = (
                f"{last.job.error or 'The projection was stopped before its first step.'} The earlier one is kept."
            )
        # Whether a job is running is read before its result, so that the last result is never missed.
        state = self._enabled_controls(tab, model)
        if state != tab.sent.get("state"):
            updates, tab.sent["state"] = _merged(updates, state), state
        yield from self._redraw(self._scene(tab, model), updates)

    def _open(self, label: str) -> Model:
        try:
            return self._models.open(label)
        except UserError as error:
            raise UserError(f"Model: {error}") from error

    def _scene(self, tab: BrowserTab, model: Model) -> Scene:
        projected = tab.projection.point_for(model.G) if tab.projection and tab.shows_projection else None
        return Scene(self._models, self._components, tab, tab.settings.values, model, projected)

    def _switch_model(self, tab: BrowserTab, before: Values, model: Model) -> tuple[Values, Values]:
        """Return the controls' values for this model, and the updates that adapt the controls to it."""
        G, values = model.G, carried_over(tab.settings._replace(values=before), model.G)
        styles, layers, sides = list(range(G.num_ws)), layer_names(model), sorted(set(layer_resolutions(G).values()))
        values["layer"] = values["layer"] if values["layer"] in layers else IMAGE
        values["blend_from"] = values["blend_from"] if values["blend_from"] in sides else 0
        properties: dict[str, dict[str, Any]] = {
            "class_idx": label_options(G),
            "layer": {"choices": layers},
            "mix_styles": {"choices": styles},
            "edit_styles": {"choices": styles},
            "cutoff": {"maximum": G.num_ws},
            "direction": {"maximum": max(G.w_dim - 1, 1)},
            "amount": {},
            "blend_from": {"choices": [("All weights", 0), *((f"Layers from {side} px up", side) for side in sides)]},
        }
        updates = {name: gr.update(value=values[name], **changed) for name, changed in properties.items()}
        updates |= {name: gr.update(interactive=has_noise(G)) for name in ("noise", "noise_seed")}
        updates |= {name: gr.update(interactive=can_move(G)) for name in ("x", "y", "angle")}

        notices = []
        if values["direction"] != before["direction"]:
            notices.append(f"This model has no direction {before['direction']}, so the edit was reset.")
        if tab.projection and tab.shows_projection and tab.projection.job.done and tab.projection.point_for(G) is None:
            notices.append(
                f"The projection does not fit this model, so the seed is shown. It is kept for {tab.projection.model}."
            )
        if tab.film and tab.film.model != model.key:
            tab.stop_film()
        tab.notice, tab.sent["model"] = " ".join(notices), model.key
        return values, updates

    def _enabled_controls(self, tab: BrowserTab, model: Model) -> Values:
        """Enable only the controls that would have an effect, and the timer only while a job is running."""
        is_projecting, is_filming = (bool(work and work.job.is_running) for work in (tab.projection, tab.film))
        has_projection = bool(tab.projection and tab.projection.point_for(model.G) is not None)
        is_projected = has_projection and tab.shows_projection
        uses_seeds = not is_projected or bool(tab.settings.values["mix_styles"])
        usable = dict.fromkeys(("psi", "cutoff"), uses_seeds) | {
            "class_idx": uses_seeds or tab.panels["tools"] == "Project",  # The next projection starts from it.
            "seed": not is_projected,
            "stop": is_projecting,
            "forget": is_projected,
            "recall": has_projection and not is_projected,
            "stop_film": is_filming,
        }
        timer = gr.update(active=is_projecting or is_filming)
        return {name: gr.update(interactive=is_usable) for name, is_usable in usable.items()} | {"timer": timer}

    def _redraw(self, scene: Scene, updates: Values) -> Iterator[Values]:
        """Redraw the outdated views. Those that are hidden or fail are emptied, so nothing stale is ever shown."""
        tab, errors, outdated = scene.tab, [], {}
        for name, view in VIEWS.items():
            key, is_visible = None, view.panel in (None, *tab.panels.values())
            try:
                key = (view.key(scene),) if is_visible or tab.sent.get(name) else None
            except Exception as error:
                message = message_for(error)
                if is_visible:
                    errors.append(message)
            if key != tab.sent.get(name):
                if key and is_visible:
                    outdated[name] = key
                else:
                    updates |= view.empty
                    tab.sent[name] = None
        for index, name in enumerate(outdated):
            # Gradio processes every component for each update that is sent, so quick views share one.
            if index and VIEWS[name].is_slow:
                yield updates | {"message": next(iter(errors), tab.notice)}
                updates = {}
            try:
                updates |= VIEWS[name].render(scene, tab.new_folder(name))
                tab.sent[name] = outdated[name]
            except Exception as error:
                errors.append(message_for(error))
                updates |= VIEWS[name].empty
                tab.sent[name] = None
        yield updates | {"message": next(iter(errors), tab.notice)}

    def load(self, key: str, arrival: str, values: Values) -> Iterator[Values]:
        """Restore a page that has loaded. `arrival` is the browser's navigation type and the tab's earlier key."""
        how, _, earlier_key = arrival.partition(" ")
        tab = self._tabs.load(key, earlier_key, is_reload=how == "reload")
        restored: Values = {name: gr.update(value=value) for name, value in tab.settings.values.items()}
        restored |= {name: gr.update(selected=panel) for name, panel in tab.panels.items()}
        restored = _merged(restored, self.model_lists()) | {"tab_key": key}
        for updates in self.update(tab, tab.settings.values or values):
            yield _merged(restored, updates)
            restored = {}

    def model_lists(self) -> Values:
        labels = self._models.labels()
        return {"model": gr.update(choices=labels), "other_model": gr.update(choices=labels)}


def _merged(first: Values, second: Values) -> Values:
    """Merge two sets of updates. Where both change one property of a component, the second wins."""
    both = {name: first[name] | one for name, one in second.items() if name in first and isinstance(one, dict)}
    return first | second | both
