"""Networks to time. Speed does not depend on the weights' values, so they are seeded."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from ddbm_compat.checkpoint import read_checkpoint
from ddbm_compat.official import DEMO, OFFICIAL
from ddbm_compat.unet.architecture import Architecture

from .baselines import baseline


def timed_network(name: str) -> tuple[Architecture, int]:
    """The architecture and image size of `e2h`, `diode` or `demo`."""
    if name == "demo":
        return read_checkpoint(DEMO).architecture, 32
    return OFFICIAL[name].architecture, OFFICIAL[name].size


def operations(architecture: Architecture, size: int) -> int:
    """Floating-point operations in the plain network's products, for one call on one image."""
    meta = torch.device("meta")
    weights = {key: torch.empty(shape, device=meta) for key, shape in architecture.shapes().items()}
    with FlopCounterMode(display=False) as counter:
        baseline("dbim", weights, architecture, meta)(torch.empty(1, architecture.inputs, size, size, device=meta), 0.0)
    return counter.get_total_flops()
