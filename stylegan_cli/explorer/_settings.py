"""Validating the values of the controls for a model. An error names its control, and unused controls cause none."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from dnnlib.errors import UserError
from stylegan import _attributes, _limits
from stylegan._protocol import Generator
from stylegan.tools._labels import class_names, label, label_text
from stylegan.tools._noise import has_noise
from stylegan.tools.sampling import can_move
from stylegan_cli.explorer._tabs import Settings, Values
from stylegan_cli.explorer.drawing import Controls, chosen_label
from stylegan_cli.explorer.layout import check_range

_KEPT_LABELS = 32

CONTROLS = [field.name for field in dataclasses.fields(Controls)]

UNCHANGED = {"mix_styles": [], "amount": 0, "noise": "const", "x": 0, "y": 0, "angle": 0}
"""The values of the controls with which a point of W is shown unchanged."""


def carried_over(settings: Settings, G: Generator) -> Values:
    """Adapt the values to another model. Those that still apply are kept, and a class is matched by its name."""
    values, before, styles = dict(settings.values), settings.num_ws or G.num_ws, list(range(G.num_ws))
    values["mix_styles"] = [row for row in values["mix_styles"] if row in styles]
    edits_all = settings.num_ws is None or len(values["edit_styles"]) == before
    values["edit_styles"] = styles if edits_all else [row for row in values["edit_styles"] if row in styles]
    if not _is_number(values["cutoff"]) or values["cutoff"] >= min(before, G.num_ws):
        values["cutoff"] = G.num_ws
    if _is_number(values["direction"]) and values["direction"] >= G.w_dim:
        values |= {"direction": 0, "amount": 0}
    return values | {"class_idx": _class_for(G, settings.labels, values["class_idx"])}


def _class_for(G: Generator, labels: Sequence[str], choice: str | None) -> str | None:
    """Return the dropdown's value for the first of `labels` that this model has, or else a valid default."""
    if attributes := _attributes.vector_attributes(G):
        if choice and labels and _text_of(G, choice) == labels[0]:
            return choice
        known = (text for text in labels if not text.isdecimal() and _text_of(G, text))
        return next(known, _attributes.example(attributes))
    names = class_names(G)
    if numbers := [names.index(text) for text in labels if text in names]:
        return str(numbers[0])
    return choice if choice in [str(number) for number in range(G.c_dim)] else "0" if G.c_dim else None


def remembered(values: Values, G: Generator, earlier: Settings) -> Settings:
    """Return the values as a tab stores them, with the chosen label added to the recent ones."""
    labels = dict.fromkeys(filter(None, [_text_of(G, values["class_idx"]), *earlier.labels]))
    return Settings(values, G.num_ws, tuple(labels)[:_KEPT_LABELS])


def _text_of(G: Generator, choice: str | None) -> str | None:
    """Return the chosen label as text that means the same in any model, or `None` if it is not valid."""
    try:
        if choice and choice.isdecimal() and _attributes.vector_attributes(G):
            label(G, choice)
            return f"{choice}.0"  # In another model, a bare integer would be a class index.
        return label_text(G, chosen_label(G, choice))
    except UserError:
        return None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def seed_in(component: Any, value: Any) -> int:
    if not (_is_number(value) and 0 <= value <= _limits.SEED and value == int(value)):
        raise UserError(f"{component.label} takes a whole number from 0 to {_limits.SEED}.")
    return int(value)


def controls_for(G: Generator, values: Values, components: dict[str, Any], is_projected: bool) -> Controls:
    """Validate the values. Controls that do not affect the image get a neutral value, whatever they hold."""
    checked: Values = {name: values[name] for name in CONTROLS}
    for name in ("mix_styles", "edit_styles"):
        checked[name] = sorted(row for row in checked[name] if row in range(G.num_ws))
    checked |= {} if has_noise(G) else {"noise": "const"}
    is_mixed, is_edited = bool(checked["mix_styles"]), checked["amount"] != 0 and bool(checked["edit_styles"])
    uses_seeds = not is_projected or is_mixed
    seeds = {"seed": not is_projected, "mix_seed": is_mixed, "noise_seed": checked["noise"] == "random"}
    checked |= {name: seed_in(components[name], checked[name]) if is_used else 0 for name, is_used in seeds.items()}
    sliders = [  # The name, whether it is used, its neutral value, and its maximum if that depends on the model.
        ("psi", uses_seeds, 1, None),
        ("cutoff", uses_seeds, G.num_ws, G.num_ws),
        ("amount", is_edited, 0, None),
        ("direction", is_edited, 0, G.w_dim - 1),
        *((name, can_move(G), 0, None) for name in ("x", "y", "angle")),
    ]
    for name, is_used, neutral, most in sliders:
        if is_used:
            check_range(components[name], checked[name], most)
        else:
            checked[name] = neutral
    if not (uses_seeds and _attributes.vector_attributes(G)):
        checked["class_idx"] = _class_for(G, (), checked["class_idx"])
    check_label(G, checked["class_idx"])
    checked |= {"layer": "", "channel": 0, "three_channels": True, "gain": 0, "normalise": True}
    return Controls(**checked)


def check_label(G: Generator, choice: str | None) -> None:
    try:
        label(G, chosen_label(G, choice))
    except UserError as error:
        raise UserError(f"Label: {str(error).replace('--class=', '')}") from error


def describe_picture(G: Generator, controls: Controls, projection: str | None = None) -> str:
    """Describe all settings that make the image. `projection` describes the w that replaces the seed, if any."""
    details = [f"class {label_text(G, chosen_label(G, controls.class_idx))}"] if G.c_dim else []
    if controls.psi != 1 and controls.cutoff:
        some = f" of the first {controls.cutoff:g} styles" if controls.cutoff < G.num_ws else ""
        details.append(f"truncation {controls.psi:g}{some}")
    sentences = [projection or ", ".join([f"Seed {controls.seed}", *details])]
    if controls.mix_styles:
        donor = ", ".join([f"seed {controls.mix_seed}", *(details if projection else ())])
        sentences.append(f"Mixed with {_styles(controls.mix_styles)} of {donor}")
    if controls.amount:
        some = f" in {_styles(controls.edit_styles)}" if len(controls.edit_styles) < G.num_ws else ""
        sentences.append(f"Edited by {controls.amount:+g} along {controls.method}{int(controls.direction)}{some}")
    if controls.noise != "const":
        sentences.append(
            "Without noise" if controls.noise == "none" else f"With the noise of seed {controls.noise_seed}"
        )
    if controls.x or controls.y or controls.angle:
        sentences.append(f"Moved by {controls.x:g} right and {controls.y:g} down, and turned by {controls.angle:g}°")
    return ". ".join(sentences) + "."


def _styles(rows: list[int]) -> str:
    return f"style{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}"
