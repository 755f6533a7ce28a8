"""Settings that popular forks of the reference have added, and what takes their place here."""

from collections.abc import Mapping
from typing import NamedTuple


class ForkSetting(NamedTuple):
    advice: str  # A sentence that goes on from the setting's name.
    idle_values: tuple[str, ...] = ()  # With these it asks for nothing. Notebooks pass every flag, wanted or not.

    def is_idle_at(self, value: object) -> bool:
        return str(value).lower() in self.idle_values

    def refusal(self, name: str) -> str:
        return f"{name} comes from a fork of StyleGAN, where it {self.advice}"


def plain(name: str) -> str:
    """What the spellings of one name have in common."""
    return name.lower().replace("-", "").replace("_", "")


_OFF = ("0", "0.0", "false", "no", "off", "none")
_CARRYING_ON = (
    "Here a run keeps that itself: leave it out, and add --continue or give --resume the run's folder. "
    "A run that starts from a model file counts from 0, and ADA soon finds its strength again."
)
_COUNT = ForkSetting(f"gives the count of images to carry on from. {_CARRYING_ON}", _OFF)

FORK_SETTINGS = {
    "resumekimg": _COUNT,
    "nkimg": _COUNT,
    "initstrength": ForkSetting(f"gives the strength of ADA to carry on from. {_CARRYING_ON}", _OFF),
    "mirrory": ForkSetting(
        "adds vertical flips to the data. To generate pictures upside down too, add flipped copies to the data. "
        "ADA already shows such flips to the discriminator, and --mirror flips left and right.",
        _OFF,
    ),
    # In this spelling only. Ours, in lower case, would take --freezeM=1 for the whole network.
    "freezeM": ForkSetting("counts the mapping layers to freeze. Here --freezem=1 freezes all of them.", _OFF),
    "freezee": ForkSetting("freezes the class embedding. Here --freezem=1 freezes the whole mapping network.", _OFF),
    "imgsnap": ForkSetting("sets the ticks between sample sheets. Here --snap sets them for sheets and snapshots."),
    "snapres": ForkSetting("sets the size of the sample sheets. Here that is the key grid of a --config file."),
    "lrate": ForkSetting("sets the learning rate. Here --glr and --dlr do."),
}
"""By their `plain` names."""


def fork_setting(name: str, known: Mapping[str, ForkSetting] = FORK_SETTINGS) -> ForkSetting | None:
    return known.get(name.removeprefix("--")) or known.get(plain(name))
