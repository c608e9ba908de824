"""Loads DDBM, DBIM, ECSI, I2SB and diffusers checkpoints as x̂₀ denoisers."""

from .loading import load
from .model import Model
from .official import bundled_plan

__all__ = ["Model", "bundled_plan", "load"]
