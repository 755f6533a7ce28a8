"""The model card: Markdown under a header of YAML, as the Hub shows it."""

import re
from collections.abc import Mapping
from typing import Any

from dnnlib.notices import some_of
from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan._sharing import folder
from stylegan._sharing.grid import Grid
from stylegan._sharing.privacy import is_public_data
from stylegan.formats import published
from stylegan.formats.description import shape_of
from stylegan.networks.arguments import family_of, settings_of
from training._publishing.history import NVIDIA, Ancestor, History
from training.config._summary import family_title

_MOST_NAMES = 100


def model_card(
    contents: Mapping[str, Any],
    history: History,
    grid: Grid,
    *,
    title: str,
    repository: str | None,
    licence: str | None,
    truncation_psi: float,
    has_page: bool,
) -> str:
    """The text of README.md. `contents` is the snapshot in the form in which it is shared."""
    G = contents["G_ema"]
    sections = [
        f"---\n{_header(G, history, licence)}\n---",
        f"# {_plain(title)}",
        f"A {family_title(family_of(G))} that draws images of {shape_of(G)}. Exported by Evergreen StyleGAN.",
        f"![Samples]({folder.GRID})",
        _caption(grid, truncation_psi),
        "## Use",
        _usage(grid, repository, truncation_psi),
        *["`index.html` runs the model in a browser. Serve this folder, as with `python -m http.server`."] * has_page,
        "## Model",
        _table(["", ""], _model_rows(contents)),
        "## Training",
        _table(["", ""], rows) if (rows := _training_rows(contents, history)) else "Its training is not on record.",
        "## Scores",
        _scores(history),
        "## Licence",
        f"The author gives the licence {_plain(licence)}." if licence else "The author has not stated a licence.",
        *map(_terms, history.ancestors),
    ]
    return "\n\n".join(sections) + "\n"


def _header(G: Generator, history: History, licence: str | None) -> str:
    from huggingface_hub import ModelCardData

    parent = next(iter(history.ancestors), None)
    return ModelCardData(
        library_name=folder.LIBRARY,
        pipeline_tag="unconditional-image-generation",
        tags=["gan", family_of(G).partition("-")[0]],
        license=licence or ("other" if any(one.licence == NVIDIA for one in history.ancestors) else None),
        base_model=parent.name if parent and parent.is_on_hub else None,
    ).to_yaml()


def _caption(grid: Grid, truncation_psi: float) -> str:
    seeds = f"Seeds 0 to {grid.seeds[-1]} at a truncation of {truncation_psi:g}, none picked or left out."
    if not grid.labels:
        return seeds
    if isinstance(grid.labels[0], list):
        return f"{seeds} Each row has another label."
    rows = (
        ", ".join(f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}" for name, value in row.items())
        if isinstance(row, dict)
        else row
        for row in grid.labels
    )
    return f"{seeds} The rows are: {'; '.join(map(_plain, rows))}."


def _usage(grid: Grid, repository: str | None, truncation_psi: float) -> str:
    """A code example. Labels are written with `repr`, so that a class name cannot end the code block."""
    options = "".join(f", class_idx={label!r}" for label in grid.labels[:1])
    options += f", truncation_psi={truncation_psi:g}" * (truncation_psi != 1)
    source = f'"hf://{repository}")' if repository else '".")  # The path of this folder, or "hf://OWNER/NAME".'
    return (
        f"```python\nimport stylegan\n\nG = stylegan.load({source}\n"
        f"images = stylegan.generate(G, seeds=range(16){options})\n"
        'stylegan.save_image(stylegan.tile(images), "grid.png")\n```'
    )


def _model_rows(contents: Mapping[str, Any]) -> list[list[Any]]:
    G = contents["G_ema"]
    count = sum(parameter.numel() for parameter in G.parameters())
    rows = [["Generator", f"{count:,} parameters"], ["Architecture", _pairs(settings_of(G))]]
    if names := getattr(G, "class_names", None):
        rows.append(["Classes", some_of(list(map(str, names)), _MOST_NAMES)])
    if attributes := _attributes.vector_attributes(G):
        rows.append(["Labels", _attributes.describe(attributes, _MOST_NAMES)])
    if window := getattr(G, "value_range", None):
        rows.append(["Values", "{:g} is black and {:g} is white".format(*window)])
    has_discriminator = contents["D"] is not None
    return [*rows, ["Discriminator", "included, for fine-tuning" if has_discriminator else "not included"]]


def _training_rows(contents: Mapping[str, Any], history: History) -> list[list[Any]]:
    rows = []
    if isinstance(data := contents["training_set_kwargs"], Mapping) and isinstance(data.get("max_size"), int):
        source = f" of {data['path']}" if is_public_data(data.get("path")) else ""
        mirrors = ", and their mirror images" if data.get("xflip") else ""
        rows.append(["Data", f"{data['max_size']:,} images{source}{mirrors}"])
    if history.kimg is not None:
        rows.append(["Length", f"{history.kimg:g} thousand images shown"])
    if history.settings:
        rows.append(["Settings", _pairs(history.settings)])
    return rows


def _scores(history: History) -> str:
    if not history.scores:
        return "No score of this network is on record."
    rows = [
        [score["metric"], f"{score['value']:.4g}" if isinstance(score["value"], float) else score["value"]]
        + [f"{score[count]:,}" if score[count] else "" for count in ("num_real", "num_gen")]
        for score in history.scores
    ]
    table = _table(["Metric", "Value", "Real images", "Generated images"], rows)
    remarks = "They were measured on the training data. Compare only scores that used as many images."
    if (critic := history.settings.get("critic", "none")) != "none":
        remarks += f" The model was trained against {critic}, so scores that use that network flatter it."
    return f"{table}\n\n{remarks}"


def _terms(ancestor: Ancestor) -> str:
    name = _plain(ancestor.name) if ancestor.name else "a model file of unrecorded origin"
    if ancestor.licence == NVIDIA:
        return f"The weights derive from NVIDIA's {name}. {published.LICENCE_NOTE}"
    if ancestor.licence:
        return f"The weights derive from {name}, whose licence is {_plain(ancestor.licence)}. Its terms may apply too."
    return f"The weights derive from {name}, whose licence is not known. Its terms may apply too."


def _pairs(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _table(headings: list[str], rows: list[list[Any]]) -> str:
    lines = [headings, ["---"] * len(headings), *([*map(_plain, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(value: object) -> str:
    """Text that Markdown shows as it is. An underscore within a word means nothing there, and stays readable."""
    return re.sub(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))
