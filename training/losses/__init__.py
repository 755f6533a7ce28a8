"""The classes for writing a loss, or an extra loss term, of your own. StyleGAN's own loss is in `training/loss.py`."""

from training.losses._interface import Batch, Loss, LossPhase, LossResult, LossTerm

__all__ = ["Batch", "Loss", "LossPhase", "LossResult", "LossTerm"]
