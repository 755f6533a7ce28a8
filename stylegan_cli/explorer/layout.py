"""The page's controls and displays. Names from files go only into components that show plain text, never HTML."""

from types import SimpleNamespace
from typing import Any

import gradio as gr
from matplotlib import colormaps
from matplotlib.colors import to_hex

from dnnlib.errors import UserError
from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan.choices import DIRECTION_METHODS, NOISE_MODES, PERCEPTUAL_LOSSES, SPACES
from stylegan.tools._labels import class_names
from stylegan.tools.inspection import _DECIBELS
from stylegan_cli.explorer.drawing import IMAGE

_CSS = """
.pixels img { image-rendering: pixelated; width: 100%; height: 100%; object-fit: contain; }
button.lg, a.lg { font-size: var(--text-md); padding: var(--spacing-md); }
.pixels .grid-container { grid-template-columns: repeat(auto-fill, minmax(72px, 1fr)) !important; }
.pixels .caption-label { padding: 0 4px; }
#curves img { width: 100%; max-height: none; }
#recipe textarea, #comparison textarea, [role=option] { overflow-wrap: anywhere; }
@media (max-width: 720px) { #displays { order: -1; } #picture { height: 340px !important; } }
"""

LOOK: dict[str, Any] = {
    "theme": gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
    "css": _CSS,
    "footer_links": [],
}
"""The theme and styles. Gradio's default theme would fetch its fonts from Google."""


def lay_out(labels: list[str]) -> SimpleNamespace:
    """Call this inside `gr.Blocks`. The components are attributes of the result."""
    ui = SimpleNamespace(panels={}, timer=gr.Timer(0.5, active=False), tab_key=gr.Textbox(visible="hidden"))
    with gr.Row(equal_height=True):
        ui.model = gr.Dropdown(labels, value=labels[0], label="Model", scale=9, min_width=300)
        ui.refresh = gr.Button("Refresh", scale=0, min_width=100)
        ui.message = _text("message", label="Messages", scale=6)
    with gr.Row():
        with gr.Column(scale=5):
            _picture_controls(ui)
            with gr.Tabs() as ui.tools:
                _tools(ui)
        with gr.Column(scale=6, elem_id="displays"):
            ui.recipe = _text("recipe", label="What makes this image", lines=2)
            with gr.Tabs() as ui.displays:
                _displays(ui, labels)
    return ui


def check_range(component: Any, value: Any, most: float | None = None) -> None:
    """Check a slider's value, since its text field accepts any number. `most` overrides the slider's maximum."""
    if isinstance(component, gr.Slider):
        most = component.maximum if most is None else most
        if not (isinstance(value, int | float) and component.minimum <= value <= most):
            raise UserError(f"{component.label} takes a number from {component.minimum} to {most}.")


def _panel(ui: SimpleNamespace, side: str, name: str) -> gr.Tab:
    ui.panels[side, name] = gr.Tab(name, id=name)
    return ui.panels[side, name]


def _text(name: str, label: str | None = None, **look: Any) -> gr.Textbox:
    return gr.Textbox(
        label=label or name, show_label=bool(label), interactive=False, max_lines=12, elem_id=name, **look
    )


def _image(name: str, label: str, height: int) -> gr.Image:
    look: dict[str, Any] = {"elem_id": name, "elem_classes": "pixels", "buttons": ["download"], "min_width": 100}
    return gr.Image(label=label, format="png", height=height, interactive=False, **look)


def _gallery(name: str) -> gr.Gallery:
    look: dict[str, Any] = {"elem_id": name, "elem_classes": "pixels", "buttons": [], "height": "auto"}
    return gr.Gallery(show_label=False, fit_columns=False, allow_preview=False, interactive=False, **look)


def _buttons(*names: str) -> list[gr.Button]:
    return [gr.Button(name, min_width=100) for name in names]


def _picture_controls(ui: SimpleNamespace) -> None:
    with gr.Row():
        ui.seed = gr.Number(0, label="Seed", precision=0)
        ui.class_idx = gr.Dropdown([], label="Class", visible=False)
    with gr.Row():
        ui.psi = gr.Slider(-1, 2, 1, step=0.01, label="Truncation")
        ui.cutoff = gr.Slider(0, 32, 32, step=1, label="Styles truncated")


def _tools(ui: SimpleNamespace) -> None:
    with _panel(ui, "tools", "Seeds"):
        ui.gallery = _gallery("gallery")
        with gr.Row(equal_height=True):
            ui.first_seed = gr.Number(0, label="First seed", precision=0, min_width=100)
            ui.previous, ui.next = _buttons("Previous seeds", "Next seeds")
    with _panel(ui, "tools", "Mix"):
        ui.mix_seed = gr.Number(1000, label="Second seed", precision=0)
        ui.mix_styles = gr.CheckboxGroup([], label="Styles taken from it, coarse to fine")
    with _panel(ui, "tools", "Edit"):
        ui.method = gr.Radio(list(DIRECTION_METHODS), value=DIRECTION_METHODS[0], label="Method")
        ui.direction = gr.Slider(0, 63, 0, step=1, label="Direction")
        ui.amount = gr.Slider(-5, 5, 0, step=0.1, label="Amount")
        ui.edit_styles = gr.CheckboxGroup([], label="Styles edited")
    with _panel(ui, "tools", "Noise"):
        ui.noise = gr.Radio(list(NOISE_MODES), value="const", label="Noise", info="Only StyleGAN2 has noise.")
        ui.noise_seed = gr.Number(0, label="Seed of the random noise", precision=0)
    with _panel(ui, "tools", "Move"):
        gr.Markdown("Only StyleGAN3 can move its images.")
        ui.x, ui.y = (gr.Slider(-1, 1, 0, step=0.005, label=label) for label in ("Right", "Down"))
        ui.angle = gr.Slider(-180, 180, 0, step=1, label="Degrees anticlockwise")
    with _panel(ui, "tools", "Project"):
        with gr.Row(equal_height=True):
            ui.upload = gr.File(label="An image", height=170, elem_id="upload", min_width=140)
            ui.target, ui.so_far = _image("target", "Target", 170), _image("so_far", "So far", 170)
        ui.status = _text("status")
        with gr.Row():
            ui.project = gr.Button("Project it", variant="primary", min_width=100)
            ui.stop, ui.forget, ui.recall = _buttons("Stop", "Back to the seed", "Show the projection")
        with gr.Row():
            ui.space = gr.Radio(list(SPACES), value=SPACES[0], label="Space")
            ui.loss = gr.Radio(list(PERCEPTUAL_LOSSES), value=PERCEPTUAL_LOSSES[0], label="Loss")
        ui.steps = gr.Slider(10, 2000, 500, step=10, label="Steps")


def _displays(ui: SimpleNamespace, labels: list[str]) -> None:
    with _panel(ui, "displays", "Picture"):
        ui.picture = _image("picture", "Picture", 448)
        with gr.Row():
            ui.add_pick = gr.Button("Add to the picks", min_width=100)
            ui.image_file, ui.w_file = (
                gr.DownloadButton(f"Download {what}", min_width=100) for what in ("it", "its w")
            )
            ui.capture = gr.Button("Save on the server", min_width=100)
    with _panel(ui, "displays", "Compare"):
        ui.other_model = gr.Dropdown(labels, value=None, label="Second model")
        with gr.Row():
            sides = {"left": "First", "middle": "Blend", "right": "Second"}
            ui.left, ui.middle, ui.right = (_image(name, label, 240) for name, label in sides.items())
        ui.comparison = _text("comparison")
        with gr.Row():
            ui.share = gr.Slider(0, 1, 0.5, step=0.01, label="Share of the second model")
            ui.blend_from = gr.Dropdown([("All weights", 0)], value=0, label="What is blended")
    with _panel(ui, "displays", "Film"):
        _film(ui)
    with _panel(ui, "displays", "Layers"):
        _layers(ui)
    with _panel(ui, "displays", "Curves"):
        ui.curves_note = gr.Markdown("This model has no curves. Start the explorer on its run's folder.", visible=False)
        ui.curves = gr.Plot(show_label=False, format="png", elem_id="curves")


def _film(ui: SimpleNamespace) -> None:
    with gr.Row():
        ui.play_morph, ui.make_film, ui.stop_film = _buttons("Play a morph", "Make a film of the picks", "Cancel")
    ui.film, ui.film_status = _image("film", "Film", 320), _text("film_status")
    with gr.Row():
        ui.film_file, ui.film_w_file = (
            gr.DownloadButton("Download the film"),
            gr.DownloadButton("Download its keyframes"),
        )
    ui.seconds = gr.Slider(0.2, 5, 1.2, step=0.2, label="Seconds from image to image")
    ui.picks = _gallery("picks")
    with gr.Row():
        ui.remove_pick, ui.clear_picks = _buttons("Remove the last pick", "Remove all picks")


def _layers(ui: SimpleNamespace) -> None:
    with gr.Row():
        ui.activations = _image("activations", "Activations", 320)
        with gr.Column(min_width=160):
            ui.spectrum = _image("spectrum", "Spectrum", 320)
            gr.HTML(_spectrum_scale(), elem_id="scale", padding=False)
    ui.summary = _text("summary")
    with gr.Row():
        ui.layer = gr.Dropdown([IMAGE], value=IMAGE, label="Layer")
        ui.channel = gr.Number(0, label="First channel", precision=0)
    with gr.Row():
        ui.three_channels = gr.Checkbox(True, label="Three channels as colours")
        ui.normalise = gr.Checkbox(True, label="Scale each to its peak")
    ui.gain = gr.Slider(-40, 40, 0, step=1, label="Gain in dB")


def _spectrum_scale() -> str:
    colours = ", ".join(to_hex(colormaps["viridis"](step / 8)) for step in range(9))
    ticks = "".join(f"<span>{tick}</span>" for tick in (f"-{_DECIBELS} dB", "mean power", f"+{_DECIBELS} dB"))
    return (
        f'<div style="height: 12px; background: linear-gradient(to right, {colours})"></div>'
        f'<div style="display: flex; justify-content: space-between">{ticks}</div>'
        "<small>The frequency is 0 at the centre, and 0.5 cycles per pixel at the edges.</small>"
    )


def label_options(G: Generator) -> dict[str, Any]:
    """Return the properties of the class dropdown. Attributes are typed in, so for them it lists only examples."""
    if attributes := _attributes.vector_attributes(G):
        count = max(len(one.get("classes", [""])) for one in attributes)
        examples = [_attributes.example(attributes, number) for number in range(count)]
        return {"choices": examples, "visible": True, "allow_custom_value": True, "label": "Label"}
    classes = [(name, str(index)) for index, name in enumerate(class_names(G))]
    return {"choices": classes, "visible": G.c_dim > 0, "allow_custom_value": False, "label": "Class"}
