"""Training in several processes, started here or by `torchrun`."""
