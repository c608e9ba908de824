"""Networks to time. Speed does not depend on the weights' values, so they are seeded."""

import math

import torch
from torch import Tensor

from ddbm_compat.unet.architecture import Architecture


def seeded_weights(architecture: Architecture) -> dict[str, Tensor]:
    """Weights that keep activations near unit size, so that errors against float32 are telling."""
    generator, weights = torch.Generator().manual_seed(0), {}
    for key, shape in architecture.shapes().items():
        bound = math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
        centre = float(len(shape) == 1 and key.endswith("weight"))
        weights[key] = torch.empty(shape).uniform_(centre - bound, centre + bound, generator=generator)
    return weights
