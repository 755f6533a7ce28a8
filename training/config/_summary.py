"""Describing a planned run: in full for a dry run and the log, and in a few lines for the console."""

from collections.abc import Mapping
from typing import Any

import torch

from stylegan._shapes import Size, size_text
from stylegan.devices import describe
from training.config._config import Config
from training.config._constructors import STOCK_LOSS
from training.config._methods import methods_summary, trains_discriminator
from training.config._own_code import TermSpec, name_of
from training.config.derived import _takes_papers_batch
from training.config.settings import Settings

# Rows of the full summary that the overview merges into its own rows, or leaves to the log.
_DATA_ROWS = "Dataset", "Pictures", "Read as", "Converted", "Other files", "Training on"
_OTHER_ROWS = "Generator", "Device", "Training duration"


def summary_of(given: Settings, full: Settings, config: Config, size: Size, more: Mapping[str, str]) -> dict[str, str]:
    """The rows about the networks and their training. `full` is `given` with the derived values filled in."""

    def chosen(name: str) -> str:
        basis = "as in the paper" if name == "batch" and _takes_papers_batch(full) else f"for {size_text(size)}"
        return f" (chosen {basis}; --{name} sets it)" if getattr(given, name) is None else ""

    return {
        "Generator": name_of(full.g_class or full.generator),
        **_loss_summary(config),
        **methods_summary(full),
        **more,
        "Device": full.device if full.gpus == 1 else f"{full.device}, {full.gpus} processes",
        "Batch size": f"{full.batch}{chosen('batch')}",
        **({"R1 gamma": f"{full.gamma:g}{chosen('gamma')}"} if trains_discriminator(vars(full)) else {}),
        "Training duration": _duration(full),
    }


def overview_of(summary: Mapping[str, str], full: Settings, G: Any) -> dict[str, str]:
    """The rows that a run prints when it starts. Those that point out something unusual are kept as they are."""
    family = summary["Generator"] if full.g_class else family_title(full.generator)
    parameters = sum(parameter.numel() for parameter in G.parameters())
    processes = f", {full.gpus} processes" if full.gpus > 1 else ""
    return {
        "Data": f"{full.data}: {summary['Training on']}",
        "Read as": summary["Read as"],
        "Model": f"{family}, with {parameters:,} parameters in the generator",
        **{label: value for label, value in summary.items() if label not in (*_DATA_ROWS, *_OTHER_ROWS)},
        "Device": describe(torch.device(full.device)) + processes,
        "Length": _duration(full) + ("" if full.minutes else " (the time is estimated after the first steps)"),
    }


def family_title(family: str) -> str:
    """`stylegan3-t` as `StyleGAN3-T`."""
    return family.upper().replace("STYLEGAN", "StyleGAN")


def _duration(full: Settings) -> str:
    if not full.minutes:
        return f"{full.kimg:g} kimg"
    return f"{full.minutes:g} minutes" + f", or {full.kimg:g} kimg if that is sooner" * (full.kimg != Settings.kimg)


def _loss_summary(config: Config) -> dict[str, str]:
    """A row that names the loss and its extra terms, unless it is the stock loss alone."""
    terms = [f"{term.weight:g} * {name_of(term.name)}" for term in map(TermSpec.of, config.loss.loss_terms or ())]
    loss = " + ".join([name_of(config.constructors.loss_kwargs["class_name"]), *terms])
    return {} if loss == STOCK_LOSS else {"Loss": loss}
