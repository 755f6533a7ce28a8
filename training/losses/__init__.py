"""What a loss of your own, or an extra term, is made of. StyleGAN's own loss is in `training/loss.py`."""

from training.losses._interface import Batch, Loss, LossPhase, LossResult, LossTerm

__all__ = ["Batch", "Loss", "LossPhase", "LossResult", "LossTerm"]
