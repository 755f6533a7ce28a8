"""Training: configuration, losses, the trainer and its loop."""
