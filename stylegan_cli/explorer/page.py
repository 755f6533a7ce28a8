"""Building the page, and connecting the events of its components to actions and updates."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from stylegan_cli.explorer import _actions
from stylegan_cli.explorer._settings import CONTROLS
from stylegan_cli.explorer._tabs import BrowserTabs, Values
from stylegan_cli.explorer._updates import Action, PageUpdater
from stylegan_cli.explorer._views import VIEWS
from stylegan_cli.explorer.layout import lay_out
from stylegan_cli.explorer.models import ModelStore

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


def _listener(
    components: dict[str, Any], handle: Callable[..., Iterator[Values]], *more_inputs: Any, is_load: bool = False
) -> dict[str, Any]:
    """Return the keywords of a Gradio event that calls `handle(tab key, values, event data, *more inputs)`."""

    def run(request: gr.Request, event: gr.EventData, known_key: str, *given: Any) -> Iterator[dict[Any, Any]]:
        if known_key != request.session_hash and not is_load:
            yield gr.skip()  # Until the page has been restored, its values are only the defaults.
            return
        values = dict(zip(_SETTINGS, given, strict=False))
        more = [known_key] if is_load else given[len(_SETTINGS) :]
        for updates in handle(request.session_hash, values, event, *more):
            # Copied, because Gradio removes entries from the dictionaries that it is given.
            yield {components[name]: dict(one) if isinstance(one, dict) else one for name, one in updates.items()}

    return {
        "fn": run,
        "inputs": [*(components[name] for name in ("tab_key", *_SETTINGS)), *more_inputs],
        "outputs": [components[name] for name in _OUTPUTS],
        # We validate the inputs ourselves. Gradio's checks open pop-ups, which would render a name as HTML.
        "preprocess": False,
        # Events run one at a time, because they attach hooks to networks that all tabs share.
        "concurrency_id": "network",
        "show_progress": "hidden",
        "api_visibility": "private",
    }


def build_page(models: ModelStore, folder: Path, capture_dir: Path, stack: contextlib.ExitStack) -> gr.Blocks:
    """Build the page. Files for the browser are written to `folder`, and closing `stack` stops all background jobs."""
    tabs = BrowserTabs(folder)
    stack.callback(tabs.close)
    with gr.Blocks(title="Evergreen StyleGAN", analytics_enabled=False, fill_width=True) as blocks:
        ui = lay_out(models.labels())
        updater, listener = PageUpdater(models, vars(ui), tabs), functools.partial(_listener, vars(ui))

        def act(action: Callable[..., Values] | None, *more_inputs: Any) -> dict[str, Any]:
            def handle(key: str, values: Values, _: Any, *more: Any) -> Iterator[Values]:
                return updater.update(tabs.get(key), values, action and (lambda scene: action(scene, *more)))

            return listener(handle, *more_inputs)

        def load(key: str, values: Values, _: Any, arrival: str) -> Iterator[Values]:
            return updater.load(key, arrival, values)

        def refresh(key: str, values: Values, _: Any) -> Iterator[Values]:
            yield updater.model_lists()
            yield from updater.update(tabs.get(key), values)

        def open_panel(side: str, panel: str, key: str, values: Values, _: Any) -> Iterator[Values]:
            tabs.get(key).panels[side] = panel
            return updater.update(tabs.get(key), values)

        def choose_seed(key: str, values: Values, event: Any) -> Iterator[Values]:
            return updater.update(tabs.get(key), values, lambda scene: _actions.choose_seed(scene, event.index))

        def leave(request: gr.Request) -> None:
            tabs.leave(request.session_hash or "")

        # sessionStorage belongs to one tab of the browser, and outlasts a reload.
        arrival = f"performance.getEntriesByType('navigation')[0]?.type + ' ' + sessionStorage.getItem('{_STORAGE}')"
        send_arrival = f"(key, ...values) => [{arrival}, ...values.slice(0, {len(_SETTINGS)})]"
        blocks.load(**listener(load, is_load=True), js=send_arrival)
        ui.tab_key.change(None, ui.tab_key, js=f"key => {{ sessionStorage.setItem('{_STORAGE}', key); }}")
        blocks.unload(leave)
        # `change` rather than `input`, which a slider's reset button does not trigger.
        changes = [getattr(ui, name).change for name in (*_SETTINGS, "tab_key")]
        gr.on([*changes, ui.timer.tick], trigger_mode="always_last", **act(None))
        for (side, name), panel in ui.panels.items():
            panel.select(trigger_mode="multiple", **listener(functools.partial(open_panel, side, name)))
        ui.refresh.click(**listener(refresh))
        ui.gallery.select(trigger_mode="always_last", **listener(choose_seed))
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
