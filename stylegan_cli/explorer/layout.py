"""The page's controls and displays. Names from files go only into components that show plain text."""

from types import SimpleNamespace
from typing import Any

import gradio as gr

from dnnlib.errors import UserError
from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan.choices import DIRECTION_METHODS, NOISE_MODES, PERCEPTUAL_LOSSES, SPACES
from stylegan.tools.sampling import can_move, label
from stylegan_cli.explorer.drawing import IMAGE, layer_names
from stylegan_cli.explorer.shelf import Model

LOOK: dict[str, Any] = {
    "theme": gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
    "css": ".pixels img { image-rendering: pixelated; width: 100%; height: 100%; object-fit: contain; }",
    "footer_links": [],
}
"""The default theme would fetch its fonts from Google."""


def lay_out(labels: list[str]) -> SimpleNamespace:
    """Call this inside `gr.Blocks`. The components are attributes of the result."""
    ui = SimpleNamespace()
    with gr.Row(equal_height=True):
        ui.model = gr.Dropdown(labels, value=labels[0], label="Model", scale=9)
        ui.refresh = gr.Button("Refresh", scale=0, min_width=100)
        ui.message = gr.Textbox(label="Messages", interactive=False, scale=5, elem_id="message")
    with gr.Row():
        with gr.Column(scale=5):
            _controls(ui)
        with gr.Column(scale=6):
            _displays(ui)
    return ui


def _slider(least: float, most: float, value: float, *, step: float, label: str) -> gr.Slider:
    """Any number can be typed beside it. Gradio's own check ends in a traceback, so `check_range` takes its place."""
    slider = gr.Slider(least, most, value, step=step, label=label)
    slider.preprocess = lambda payload: payload  # type: ignore[method-assign]
    return slider


def check_range(part: Any, value: Any) -> None:
    if isinstance(part, gr.Slider) and not (isinstance(value, int | float) and part.minimum <= value <= part.maximum):
        raise UserError(f"{part.label} takes a number from {part.minimum} to {part.maximum}.")


def _controls(ui: SimpleNamespace) -> None:
    with gr.Row():
        ui.seed = gr.Number(0, label="Seed", precision=0)
        ui.class_idx = gr.Dropdown([], label="Class", visible=False)
    with gr.Row():
        ui.psi = _slider(-1, 2, 1, step=0.01, label="Truncation")
        ui.cutoff = _slider(0, 32, 32, step=1, label="Styles truncated")
    with gr.Tab("Mix"):
        ui.mix_seed = gr.Number(1000, label="Second seed", precision=0)
        ui.mix_styles = gr.CheckboxGroup([], label="Styles taken from it, coarse to fine")
    with gr.Tab("Edit"):
        ui.method = gr.Radio(list(DIRECTION_METHODS), value=DIRECTION_METHODS[0], label="Method")
        ui.direction = _slider(0, 63, 0, step=1, label="Direction")
        ui.amount = _slider(-5, 5, 0, step=0.1, label="Amount")
        ui.edit_styles = gr.CheckboxGroup([], label="Styles edited")
    with gr.Tab("Noise"):
        ui.noise = gr.Radio(list(NOISE_MODES), value="const", label="Noise", info="Only StyleGAN2 has noise.")
        ui.noise_seed = gr.Number(0, label="Seed of the random noise", precision=0)
    with gr.Tab("Move"):
        gr.Markdown("Only StyleGAN3 can move its pictures.")
        ui.x, ui.y = (_slider(-1, 1, 0, step=0.005, label=label) for label in ("Right", "Down"))
        ui.angle = _slider(-180, 180, 0, step=1, label="Degrees anticlockwise")
    with gr.Tab("Project"):
        ui.upload = gr.File(label="A picture", height=140, elem_id="upload")
        with gr.Row():
            ui.space = gr.Radio(list(SPACES), value=SPACES[0], label="Space")
            ui.loss = gr.Radio(list(PERCEPTUAL_LOSSES), value=PERCEPTUAL_LOSSES[0], label="Loss")
        ui.steps = _slider(10, 2000, 500, step=10, label="Steps")
        with gr.Row():
            ui.project, ui.forget = gr.Button("Project it", variant="primary"), gr.Button("Back to the seed")


def _displays(ui: SimpleNamespace) -> None:
    def image(name: str, height: int) -> gr.Image:
        look: dict[str, Any] = {"elem_id": name.lower(), "elem_classes": "pixels", "buttons": ["download"]}
        return gr.Image(label=name, format="png", height=height, interactive=False, **look)

    with gr.Tab("Picture"):
        ui.picture = image("Picture", 512)
        with gr.Row():
            ui.image_file, ui.w_file = gr.DownloadButton("Download it"), gr.DownloadButton("Download its w")
            ui.capture = gr.Button("Save on the server")
    with gr.Tab("Layers"):
        with gr.Row():
            ui.activations, ui.spectrum = image("Activations", 320), image("Spectrum", 320)
        ui.summary = gr.Textbox(show_label=False, interactive=False, elem_id="summary")
        with gr.Row():
            ui.layer = gr.Dropdown([IMAGE], value=IMAGE, label="Layer")
            ui.channel = gr.Number(0, label="First channel", precision=0)
        with gr.Row():
            ui.three_channels = gr.Checkbox(True, label="Three channels as colours")
            ui.normalise = gr.Checkbox(True, label="Scale each to its peak")
        ui.gain = _slider(-40, 40, 0, step=1, label="Gain in dB")
    with gr.Tab("Curves"):
        ui.curves = gr.Plot(show_label=False, format="png", elem_id="curves")


def fitted(model: Model, class_idx: str | None, layer: str, mix_styles: list[int]) -> dict[str, Any]:
    """Updates for the components that depend on the network. What still applies is kept, to compare snapshots."""
    G, layers = model.G, layer_names(model)
    styles = list(range(G.num_ws))
    return {
        "class_idx": _fitted_labels(G, class_idx),
        "layer": gr.update(choices=layers, value=layer if layer in layers else IMAGE),
        "mix_styles": gr.update(choices=styles, value=[row for row in mix_styles if row in styles]),
        "edit_styles": gr.update(choices=styles, value=styles),
        **{name: gr.update(interactive=not can_move(G)) for name in ("noise", "noise_seed")},
        **{name: gr.update(interactive=can_move(G)) for name in ("x", "y", "angle")},
    }


def _fitted_labels(G: Generator, choice: str | None) -> Any:
    """Attributes are typed, and the list only has examples of them."""
    if attributes := _attributes.vector_attributes(G):
        count = max(len(one.get("classes", [""])) for one in attributes)
        examples = [_attributes.example(attributes, number) for number in range(count)]
        try:
            label(G, choice)
        except UserError:
            choice = examples[0]
        return gr.update(choices=examples, value=choice, visible=True, allow_custom_value=True, label="Label")
    names = getattr(G, "class_names", None) or map(str, range(G.c_dim))
    chosen = str(min(int(choice) if choice and choice.isdecimal() else 0, G.c_dim - 1)) if G.c_dim else None
    classes = [(name, str(index)) for index, name in enumerate(names)]
    return gr.update(choices=classes, value=chosen, visible=G.c_dim > 0, allow_custom_value=False, label="Class")
