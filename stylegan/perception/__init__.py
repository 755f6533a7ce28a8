"""Pretrained networks that see pictures much as people do. Metrics and projection compare their features."""
