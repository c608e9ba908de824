"""Samplers for diffusion bridges. A sampler makes a plan, and one loop runs any plan on any denoiser."""

from typing import TYPE_CHECKING

from .bridges import DDPM, EDM, I2SB, VE, VP, Bridge, Linear, Trigonometric, make_bridge
from .errors import InputError
from .plan import Plan
from .runtime.lazy import exports
from .runtime.memory import keep_freed_memory
from .samplers import SAMPLERS, make_plan

if TYPE_CHECKING:
    from .denoisers import from_noise_predictor
    from .images.collections import Blanks, Sketches
    from .images.folders import find_images
    from .images.pixels import ImageFormat
    from .job import sample_to_folder
    from .loop import sample, trajectory
else:
    __getattr__ = exports(
        __name__,
        {
            "Blanks": "images.collections",
            "ImageFormat": "images.pixels",
            "Sketches": "images.collections",
            "find_images": "images.folders",
            "from_noise_predictor": "denoisers",
            "sample": "loop",
            "sample_to_folder": "job",
            "trajectory": "loop",
        },
    )

__all__ = [
    "DDPM",
    "EDM",
    "I2SB",
    "SAMPLERS",
    "VE",
    "VP",
    "Blanks",
    "Bridge",
    "ImageFormat",
    "InputError",
    "Linear",
    "Plan",
    "Sketches",
    "Trigonometric",
    "find_images",
    "from_noise_predictor",
    "keep_freed_memory",
    "make_bridge",
    "make_plan",
    "sample",
    "sample_to_folder",
    "trajectory",
]
