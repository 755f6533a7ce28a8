"""Operators, their kernels, and PyTorch helpers that know nothing about StyleGAN networks."""
