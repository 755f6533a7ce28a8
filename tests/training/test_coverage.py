"""Noticing a generator with a few modes, and augmentation that has leaked."""

import contextlib

import numpy as np
import pytest
import torch
from test_methods import trainer_for

from stylegan.data.dataset import Dataset
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.data.sources import resolve
from training.reports.health import Health


class Faces(Dataset):
    """The emoji faces, in classes that take turns."""

    def __init__(self, classes=0):
        with contextlib.closing(ImageFolderDataset(resolve("demo"), 16, resize=True)) as faces:
            self.pixels, self.classes = np.stack([faces[index][0] for index in range(len(faces))]), classes
        super().__init__("faces", self.pixels.shape, use_labels=classes > 0)

    def _load_raw_image(self, raw_idx):
        return self.pixels[raw_idx]

    def _load_raw_labels(self):
        return np.arange(len(self.pixels)) % self.classes


def warnings_of(draw, classes=0, p=0.0):
    """Those of three reviews, for a generator that draws `draw(pictures, the class of each sample)`."""
    trainer = trainer_for(Faces(classes))
    pictures, health, warnings = torch.from_numpy(trainer.dataset.pixels) / 127.5 - 1, Health(trainer), []
    trainer.G_ema.forward = lambda z, c, **_: draw(pictures, c.argmax(1) if classes else torch.zeros(len(z)).long())
    trainer.augment_pipe.p.fill_(p)
    for trainer.iteration in (800, 900, 1000):
        torch.manual_seed(trainer.iteration)
        trainer.micro_batch = 128
        warnings += health.review()
    return warnings


def any_of(pictures, count):
    return pictures[torch.randint(len(pictures), (count,))]


def test_a_few_modes_are_noticed_although_they_differ_from_each_other():
    assert warnings_of(lambda pictures, classes: any_of(pictures, len(classes)), p=0.5) == []
    (warning,) = warnings_of(lambda pictures, classes: any_of(pictures[::22], len(classes)))
    assert "the samples cover only 1" in warning


def test_the_class_that_has_collapsed_is_named():
    def draw(pictures, classes):
        return any_of(pictures[1:6:2] if classes[0] == 1 else pictures[::2], len(classes))

    (warning,) = warnings_of(draw, classes=2)
    assert "of the class '1'" in warning
    assert "'0'" not in warning


@pytest.mark.parametrize(
    ("kind", "leak"), [("rotated", lambda x: x.rot90(1, (2, 3))), ("recoloured", lambda x: x.roll(1, 1))]
)
def test_a_leak_into_half_the_samples_is_named(kind, leak):
    def draw(pictures, classes):
        return any_of(torch.cat([pictures, leak(pictures)]), len(classes))

    (warning,) = warnings_of(draw, p=0.5)
    assert f"of the samples look {kind}" in warning
    assert warnings_of(draw, p=0) == []
