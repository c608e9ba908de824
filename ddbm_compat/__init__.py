"""Loads DDBM, DBIM, ECSI, I2SB and diffusers checkpoints as x̂₀ denoisers."""

from .loading import load
from .model import Model

__all__ = ["Model", "load"]
