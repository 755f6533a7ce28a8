"""A run in its folder: writing it, checkpoints, stopping and resuming, and starting from a model file."""
