"""Settings that popular forks of the reference have added, and what takes their place here."""

from collections.abc import Mapping
from typing import NamedTuple


class ForkSetting(NamedTuple):
    advice: str  # The rest of a sentence that starts with "where it".
    idle_values: tuple[str, ...] = ()  # Values that have no effect. Notebooks pass every flag, wanted or not.

    def is_idle_at(self, value: object) -> bool:
        return str(value).lower() in self.idle_values

    def refusal(self, name: str) -> str:
        return f"{name} comes from a fork of StyleGAN, where it {self.advice}"


def plain(name: str) -> str:
    """A name without case, hyphens or underscores, so that its spellings compare equal."""
    return name.lower().replace("-", "").replace("_", "")


_OFF = ("0", "0.0", "false", "no", "off", "none")
_HOW_TO_RESUME = (
    "Here a run keeps that itself: leave it out, and add --continue or give --resume the run's folder. "
    "A run that starts from a model file counts from 0, and ADA soon finds its probability again."
)
_COUNT = ForkSetting(f"gives the count of images to resume from. {_HOW_TO_RESUME}", _OFF)

FORK_SETTINGS = {
    "resumekimg": _COUNT,
    "nkimg": _COUNT,
    "initstrength": ForkSetting(f"gives ADA's probability to resume from. {_HOW_TO_RESUME}", _OFF),
    "mirrory": ForkSetting(
        "adds vertical flips to the data. To generate images upside down too, add flipped copies to the data. "
        "ADA already shows such flips to the discriminator, and --mirror flips left and right.",
        _OFF,
    ),
    # In this spelling only. Ours, in lower case, would take --freezeM=1 for the whole network.
    "freezeM": ForkSetting("counts the mapping layers to freeze. Here --freezem=1 freezes all of them.", _OFF),
    "freezee": ForkSetting("freezes the class embedding. Here --freezem=1 freezes the whole mapping network.", _OFF),
    "imgsnap": ForkSetting("sets the ticks between sample grids. Here --snap sets them for grids and snapshots."),
    "snapres": ForkSetting("sets the size of the sample grids. Here that is the key grid of a --config file."),
    "lrate": ForkSetting("sets the learning rate. Here --glr and --dlr do."),
}
"""The keys are the settings' `plain` names."""


def fork_setting(name: str, known: Mapping[str, ForkSetting] = FORK_SETTINGS) -> ForkSetting | None:
    return known.get(name.removeprefix("--")) or known.get(plain(name))
