"""Samplers for diffusion bridges. A sampler makes a plan, and one loop runs any plan on any denoiser."""

from typing import TYPE_CHECKING

from .bridges import BBDM, DDPM, EDM, I2SB, VE, VP, Bridge, Linear, Trigonometric, make_bridge
from .errors import InputError
from .plan import Plan, Row, Weights
from .runtime.lazy import exports
from .runtime.memory import keep_freed_memory
from .samplers import steps
from .samplers.budget import Budget
from .samplers.planning import make_plan
from .samplers.registry import SAMPLERS
from .samplers.steps import (
    ANCHOR,
    ESTIMATE,
    NOISE,
    PREVIOUS_ESTIMATE,
    STATE,
    boot,
    drift,
    euler,
    heun,
    jump,
    multistep,
    residual,
)

if TYPE_CHECKING:
    from .denoisers import Model, from_noise_predictor
    from .images.collections import Blanks, Sketches
    from .images.folders import find_images
    from .images.pixels import ImageFormat
    from .pipeline.folder import sample_to_folder
    from .pipeline.translation import translate
    from .sampling import sample, trajectory
    from .scalings import Scalings
    from .tiling import tiled
    from .wrapping import as_model
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "Blanks": "images.collections",
            "ImageFormat": "images.pixels",
            "Model": "denoisers",
            "Scalings": "scalings",
            "Sketches": "images.collections",
            "as_model": "wrapping",
            "find_images": "images.folders",
            "from_noise_predictor": "denoisers",
            "sample": "sampling",
            "sample_to_folder": "pipeline.folder",
            "tiled": "tiling",
            "trajectory": "sampling",
            "translate": "pipeline.translation",
        },
    )

__all__ = [
    "ANCHOR",
    "BBDM",
    "DDPM",
    "EDM",
    "ESTIMATE",
    "I2SB",
    "NOISE",
    "PREVIOUS_ESTIMATE",
    "SAMPLERS",
    "STATE",
    "VE",
    "VP",
    "Blanks",
    "Bridge",
    "Budget",
    "ImageFormat",
    "InputError",
    "Linear",
    "Model",
    "Plan",
    "Row",
    "Scalings",
    "Sketches",
    "Trigonometric",
    "Weights",
    "as_model",
    "boot",
    "drift",
    "euler",
    "find_images",
    "from_noise_predictor",
    "heun",
    "jump",
    "keep_freed_memory",
    "make_bridge",
    "make_plan",
    "multistep",
    "residual",
    "sample",
    "sample_to_folder",
    "steps",
    "tiled",
    "trajectory",
    "translate",
]
