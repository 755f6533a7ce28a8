"""Warnings about how a run is going."""

_LEAKY_P = 0.8  # Karras et al. 2020, section 2.2: below this, augmentations are unlikely to show in the pictures.
_PATIENCE = 3


class Alarm:
    """Goes off when something has held for a few looks in a row, and not again until it has stopped holding."""

    def __init__(self) -> None:
        self.streak = 0

    def sounds(self, holds: bool) -> bool:
        self.streak = self.streak + 1 if holds else 0
        return self.streak == _PATIENCE


class Health:
    def __init__(self) -> None:
        self._leak = Alarm()

    def check_augmentation(self, p: float) -> str | None:
        if not self._leak.sounds(p > _LEAKY_P):
            return None
        return (
            f"Warning: the augmentation's strength has stayed above {_LEAKY_P} and is now {p:.2f}, so turned or "
            "recoloured pictures may appear among the samples. The discriminator knows the data by heart: add "
            "pictures, use --mirror=1, raise --gamma or --target, or keep an earlier snapshot."
        )
