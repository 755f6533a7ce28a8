"""Adding, removing and renumbering classes.

A network that becomes conditional starts with the same output for every class. One that becomes unconditional uses the
mean of its class embeddings.
"""

import math
from typing import Any

import torch

from stylegan._attributes import place_names
from stylegan.networks.layers import normalize_2nd_moment


def adapt_generator(source: Any, target: Any) -> None:
    old, new = source.mapping, target.mapping
    if source.c_dim and target.c_dim:
        _adapt_embedding(source, target)
    elif source.c_dim or target.c_dim:
        weight = old.fc0.weight * old.fc0.weight_gain
        new.fc0.weight[:, : new.z_dim] = weight[:, : new.z_dim] / new.fc0.weight_gain
        if source.c_dim:
            average = normalize_2nd_moment(old.embed(torch.eye(source.c_dim))).mean(0)
            new.fc0.bias.copy_(old.fc0.bias + weight[:, new.z_dim :] @ average / old.fc0.bias_gain)


def adapt_discriminator(source: Any, target: Any) -> None:
    """Adapt the last layer. A conditional logit is that layer's output dotted with the label's embedding, rescaled."""
    old, new = source.b4.out, target.b4.out
    if source.c_dim and target.c_dim:
        _adapt_embedding(source, target)
    elif source.c_dim or target.c_dim:
        D = source if source.c_dim else target
        labels = torch.eye(D.c_dim, device=D.b4.out.weight.device)
        projections = D.mapping(None, labels).cpu() / math.sqrt(D.b4.cmap_dim)
        if source.c_dim:
            mixing = projections.mean(0, keepdim=True)
        else:  # The shortest vector whose projection on every class is 1, or near it if the classes are many.
            mixing = torch.linalg.pinv(projections, rtol=0.01).sum(1, keepdim=True)
        new.weight.copy_(mixing @ old.weight)
        new.bias.copy_(mixing @ old.bias)


def _adapt_embedding(source: Any, target: Any) -> None:
    """Initialise each class from the old class of the same name, or else from its index modulo the old count."""
    old, new = source.mapping.embed, target.mapping.embed
    numbers = {name: number for number, name in enumerate(place_names(source) or ())}
    names = place_names(target) or [""] * target.c_dim
    origins = [numbers.get(name, number % source.c_dim) for number, name in enumerate(names)]
    new.weight.copy_(old.weight[:, origins] * (old.weight_gain / new.weight_gain))
