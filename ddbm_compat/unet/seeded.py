"""Weights for checking and timing a network, where their values do not matter."""

import math

import torch
from torch import Tensor

from .architecture import Architecture


def seeded_weights(architecture: Architecture) -> dict[str, Tensor]:
    """Weights that keep activations near unit size, so that errors against float32 are telling."""
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for key, shape in architecture.shapes().items():
        bound = math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
        centre = float(len(shape) == 1 and key.endswith("weight"))
        weights[key] = torch.empty(shape).uniform_(centre - bound, centre + bound, generator=generator)
    return weights
