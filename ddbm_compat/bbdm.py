"""What a file of BBDM (xuekt98/BBDM) holds besides its network: the buffers that give its bridge."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from sdb_sampler.bridges import BBDM
from sdb_sampler.errors import InputError, require

NETWORK_PREFIX = "denoise_fn."
_GROWTHS = (1.0, 1.0075)  # Of its schedules `linear` and `sin`.


def _unwrapped(state: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def _bridge(times: Tensor, variances: Tensor) -> BBDM:
    """variance_t = 2·max_var·m(1 − m), and γ_max = √(max_var/2)."""
    tolerance = max(4 * torch.finfo(times.dtype).eps, 1e-6)
    times = times.double()
    middle = int((times - 0.5).abs().argmin())
    max_var = float(f"{variances[middle] / (2 * times[middle] * (1 - times[middle])):.{5 if tolerance < 1e-5 else 2}g}")
    for growth in _GROWTHS:
        with suppress(InputError):
            bridge = BBDM(gamma_max=math.sqrt(max(max_var, 0) / 2), steps=len(times), growth=growth)
            m = times.new_tensor(bridge.step_times)
            pairs = ((times, m), (variances.double(), 2 * max_var * m * (1 - m)))
            if all(torch.allclose(found, expected, rtol=20 * tolerance, atol=0) for found, expected in pairs):
                return BBDM(**bridge_constants(bridge) | {"t_min": bridge.step_times[0]})
    raise InputError("its m_t and variance_t follow neither of BBDM's schedules; wrap the model with sdb.as_model")


def bridge_constants(bridge: BBDM) -> dict[str, float]:
    """The settings that make `bridge`."""
    return {name: value for name, value in bridge.to_dict().items() if name != "kind"}


def read_bbdm(content: Mapping[Any, Any]) -> tuple[dict[str, Any], BBDM] | None:
    """The network's weights, averaged if the file has those, and the bridge. None if it is not BBDM's file."""
    state = _unwrapped(content["model"] if isinstance(content.get("model"), Mapping) else content)
    if not all(isinstance(state.get(name), Tensor) for name in ("m_t", "variance_t")):
        return None
    latent = "it is one of BBDM's latent models; give its network and its VQGAN to sdb.as_model(..., encode=, decode=)"
    require(not any(key.startswith("vqgan.") for key in state), latent)
    times = state["m_t"]
    fits = times.dim() == 1 and len(times) and times.is_floating_point() and times.shape == state["variance_t"].shape
    require(fits, "its m_t and variance_t are not two lists of one length")
    if isinstance(content.get("ema"), Mapping):
        state |= _unwrapped(content["ema"])
    weights = {
        key.removeprefix(NETWORK_PREFIX): value for key, value in state.items() if key.startswith(NETWORK_PREFIX)
    }
    return weights, _bridge(times, state["variance_t"])
