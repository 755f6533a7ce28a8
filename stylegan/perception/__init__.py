"""Pretrained feature extractors, called detectors. Metrics and projection compare images by their features."""
