"""How the page answers. Every event runs its action, if it has one, and then brings all of the page up to date."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from dnnlib.errors import UserError
from stylegan.tools._blending import layer_resolutions
from stylegan_cli.explorer import _actions
from stylegan_cli.explorer._choices import CONTROLS, carried_over, remembered
from stylegan_cli.explorer._tabs import Tab, Tabs, Values, message_for
from stylegan_cli.explorer._views import VIEWS, Scene
from stylegan_cli.explorer.layout import LOOK, fitted, lay_out
from stylegan_cli.explorer.shelf import Model, Shelf

__all__ = ["LOOK", "Values", "build_page"]

_SETTINGS = [
    "model",
    *CONTROLS,
    "first_seed",
    "other_model",
    "share",
    "blend_from",
    "space",
    "loss",
    "steps",
    "seconds",
]
_BUTTONS = ["stop", "forget", "recall", "stop_film"]
_OUTPUTS = [
    *_SETTINGS,
    *_BUTTONS,
    *(name for view in VIEWS.values() for name in view.empty),
    *("message", "timer", "tools", "displays", "tab_key"),
]
_STORAGE = "stylegan-explorer-tab"

Action = Callable[[Scene], Values]


class _Page:
    def __init__(self, shelf: Shelf, parts: dict[str, Any], tabs: Tabs) -> None:
        self._shelf, self._parts, self._tabs = shelf, parts, tabs

    def answer(self, tab: Tab, values: Values, action: Action | None = None) -> Iterator[Values]:
        """Updates for components: first the controls and the picture, and then each further view."""
        if action or values != tab.choices.values:
            tab.notice = ""
        updates: Values = {}
        try:
            model = self._open(values["model"])
        except Exception as error:
            tab.choices, tab.sent = tab.choices._replace(values=values), {}
            empty = {name: value for view in VIEWS.values() for name, value in view.empty.items()}
            yield empty | {"message": message_for(error), "timer": gr.update(active=False)}
            return
        if tab.sent.get("model") != model.key:
            values, updates = self._switch(tab, values, model)
        elif isinstance(values["cutoff"], int | float) and values["cutoff"] > model.G.num_ws:  # As after its reset.
            values, updates = values | {"cutoff": model.G.num_ws}, {"cutoff": gr.update(value=model.G.num_ws)}
        tab.choices = remembered(values, model.G, tab.choices)
        if action:
            try:
                changes = action(self._scene(tab, model))
            except Exception as error:
                changes, tab.notice = {}, message_for(error)
            tab.choices = tab.choices._replace(values=values | changes)
            updates = _merged(updates, {name: gr.update(value=value) for name, value in changes.items()})
        if tab.earlier_projection and (last := tab.projection) and not (last.job.is_running or last.job.done):
            tab.projection, tab.earlier_projection = tab.earlier_projection, None
            tab.notice = (
                f"{last.job.error or 'The projection was stopped before its first step.'} The earlier one is kept."
            )
        # Whether work goes on is noted before its result is read, so that a last result is never missed.
        state = self._state(tab, model)
        if state != tab.sent.get("state"):
            updates, tab.sent["state"] = _merged(updates, state), state
        yield from self._views(self._scene(tab, model), updates)

    def _open(self, label: str) -> Model:
        try:
            return self._shelf.open(label)
        except UserError as error:
            raise UserError(f"Model: {error}") from error

    def _scene(self, tab: Tab, model: Model) -> Scene:
        projected = tab.projection.point_for(model.G) if tab.projection and tab.shows_projection else None
        return Scene(self._shelf, self._parts, tab, tab.choices.values, model, projected)

    def _switch(self, tab: Tab, before: Values, model: Model) -> tuple[Values, Values]:
        """The values for this model, and the updates that fit the controls to it."""
        G, values = model.G, carried_over(tab.choices._replace(values=before), model.G)
        sides = sorted(set(layer_resolutions(G).values()))
        values["blend_from"] = values["blend_from"] if values["blend_from"] in sides else 0
        updates = fitted(model, values["class_idx"], values["layer"], values["mix_styles"])
        values["layer"] = updates["layer"]["value"]
        ranges = {
            "cutoff": gr.update(maximum=G.num_ws),
            "direction": gr.update(maximum=max(G.w_dim - 1, 1)),
            "blend_from": gr.update(
                choices=[("All weights", 0), *((f"Layers from {side} px up", side) for side in sides)]
            ),
        }
        settled = ["edit_styles", "amount", *ranges]
        notices = [f"This model has no direction {before['direction']}, so the edit was reset."] * (
            values["direction"] != before["direction"]
        )
        if tab.projection and tab.shows_projection and tab.projection.job.done and tab.projection.point_for(G) is None:
            notices.append(
                f"The projection does not fit this model, so the seed is shown. It is kept for {tab.projection.model}."
            )
        if tab.film and tab.film.model != model.key:
            tab.stop_film()
        tab.notice, tab.sent["model"] = " ".join(notices), model.key
        return values, _merged(_merged(updates, ranges), {name: gr.update(value=values[name]) for name in settled})

    def _state(self, tab: Tab, model: Model) -> Values:
        """Only controls that would have an effect can be used."""
        is_projecting, is_filming = (bool(work and work.job.is_running) for work in (tab.projection, tab.film))
        has_projection = bool(tab.projection and tab.projection.point_for(model.G) is not None)
        is_projected = has_projection and tab.shows_projection
        uses_seeds = not is_projected or bool(tab.choices.values["mix_styles"])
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

    def _views(self, scene: Scene, updates: Values) -> Iterator[Values]:
        """What is outdated is emptied at once if it is hidden or cannot be drawn, so nothing stale is ever seen."""
        tab, errors, due = scene.tab, [], {}
        for name, view in VIEWS.items():
            key, is_seen = None, view.panel in (None, *tab.panels.values())
            try:
                key = (view.key(scene),) if is_seen or tab.sent.get(name) else None
            except Exception as error:
                errors += [message_for(error)] * is_seen
            if key != tab.sent.get(name):
                if key and is_seen:
                    due[name] = key
                else:
                    updates |= view.empty
                    tab.sent[name] = None
        if not due:
            yield updates | {"message": next(iter(errors), tab.notice)}
        for name in due:
            try:
                updates |= VIEWS[name].render(scene, tab.new_folder(name))
                tab.sent[name] = due[name]
            except Exception as error:
                errors.append(message_for(error))
                updates |= VIEWS[name].empty
                tab.sent[name] = None
            yield updates | {"message": next(iter(errors), tab.notice)}
            updates = {}

    def load(self, key: str, arrival: str, values: Values) -> Iterator[Values]:
        """`arrival` is how the browser came to the page, and the key that its tab had before."""
        how, _, earlier_key = arrival.partition(" ")
        tab = self._tabs.load(key, earlier_key, is_reload=how == "reload")
        restored: Values = {name: gr.update(value=value) for name, value in tab.choices.values.items()}
        restored |= {name: gr.update(selected=panel) for name, panel in tab.panels.items()}
        restored = _merged(restored, self.lists()) | {"tab_key": key}
        for updates in self.answer(tab, tab.choices.values or values):
            yield _merged(restored, updates)
            restored = {}

    def lists(self) -> Values:
        labels = self._shelf.labels()
        return {"model": gr.update(choices=labels), "other_model": gr.update(choices=labels)}

    def listener(
        self, handle: Callable[..., Iterator[Values]], *more_inputs: Any, is_load: bool = False
    ) -> dict[str, Any]:
        """The keywords of an event. `handle` is given the tab's key, the values, the event and the further inputs."""

        def run(request: gr.Request, event: gr.EventData, known_key: str, *given: Any) -> Iterator[dict[Any, Any]]:
            if known_key != request.session_hash and not is_load:
                yield gr.skip()  # Until the page has been restored, its values are only the defaults.
                return
            values, more = (
                dict(zip(_SETTINGS, given, strict=False)),
                [known_key] if is_load else given[len(_SETTINGS) :],
            )
            for updates in handle(request.session_hash, values, event, *more):
                # Gradio takes entries out of the dictionaries that it is given.
                yield {self._parts[name]: dict(one) if isinstance(one, dict) else one for name, one in updates.items()}

        return {
            "fn": run,
            "inputs": [*(self._parts[name] for name in ("tab_key", *_SETTINGS)), *more_inputs],
            "outputs": [self._parts[name] for name in _OUTPUTS],
            # Gradio's own checks end in pop-ups, which would also take a name for HTML. Ours take their place.
            "preprocess": False,
            "concurrency_id": "network",  # One at a time: hooks belong to a network that all tabs share.
            "show_progress": "hidden",
            "api_visibility": "private",
        }


def _merged(first: Values, second: Values) -> Values:
    """Two updates for one component become one."""
    both = {name: first[name] | one for name, one in second.items() if name in first and isinstance(one, dict)}
    return first | second | both


def build_page(shelf: Shelf, folder: Path, capture_dir: Path, stack: contextlib.ExitStack | None = None) -> gr.Blocks:
    """Files for the browser are made in `folder`. Work in the background ends when `stack` is closed."""
    tabs = Tabs(folder)
    if stack:
        stack.callback(tabs.close)
    with gr.Blocks(title="Evergreen StyleGAN", analytics_enabled=False, fill_width=True) as blocks:
        ui = lay_out(shelf.labels())
        page = _Page(shelf, vars(ui), tabs)

        def act(action: Callable[..., Values] | None, *more_inputs: Any) -> dict[str, Any]:
            def handle(key: str, values: Values, _: Any, *more: Any) -> Iterator[Values]:
                return page.answer(tabs.get(key), values, action and (lambda scene: action(scene, *more)))

            return page.listener(handle, *more_inputs)

        def load(key: str, values: Values, _: Any, arrival: str) -> Iterator[Values]:
            return page.load(key, arrival, values)

        def refresh(key: str, values: Values, _: Any) -> Iterator[Values]:
            yield page.lists()
            yield from page.answer(tabs.get(key), values)

        def open_panel(side: str, panel: str, key: str, values: Values, _: Any) -> Iterator[Values]:
            tabs.get(key).panels[side] = panel
            return page.answer(tabs.get(key), values)

        def choose_seed(key: str, values: Values, event: Any) -> Iterator[Values]:
            return page.answer(tabs.get(key), values, lambda scene: _actions.choose_seed(scene, event.index))

        def leave(request: gr.Request) -> None:
            tabs.leave(request.session_hash or "")

        # sessionStorage belongs to one tab of the browser, and outlasts a reload.
        arrival = f"performance.getEntriesByType('navigation')[0]?.type + ' ' + sessionStorage.getItem('{_STORAGE}')"
        recall = f"(key, ...values) => [{arrival}, ...values.slice(0, {len(_SETTINGS)})]"
        blocks.load(**page.listener(load, is_load=True), js=recall)
        ui.tab_key.change(None, ui.tab_key, js=f"key => {{ sessionStorage.setItem('{_STORAGE}', key); }}")
        blocks.unload(leave)
        # `input` would miss a slider's reset button.
        changes = [getattr(ui, name).change for name in (*_SETTINGS, "tab_key")]
        gr.on([*changes, ui.timer.tick], trigger_mode="always_last", **act(None))
        for (side, name), panel in ui.panels.items():
            panel.select(trigger_mode="multiple", **page.listener(functools.partial(open_panel, side, name)))
        ui.refresh.click(**page.listener(refresh))
        ui.gallery.select(trigger_mode="always_last", **page.listener(choose_seed))
        ui.project.click(**act(_actions.project, ui.upload))
        actions: dict[gr.Button, Action] = {
            ui.capture: functools.partial(_actions.capture, capture_dir=capture_dir),
            ui.previous: functools.partial(_actions.turn_page, step=-1),
            ui.next: functools.partial(_actions.turn_page, step=1),
            ui.stop: _actions.stop,
            ui.forget: functools.partial(_actions.show_projection, is_shown=False),
            ui.recall: functools.partial(_actions.show_projection, is_shown=True),
            ui.add_pick: _actions.add_pick,
            ui.remove_pick: functools.partial(_actions.remove_picks, count=1),
            ui.clear_picks: _actions.remove_picks,
            ui.play_morph: _actions.play_morph,
            ui.make_film: _actions.make_film,
            ui.stop_film: _actions.stop_film,
        }
        for button, action in actions.items():
            button.click(trigger_mode="multiple", **act(action))
    return blocks
