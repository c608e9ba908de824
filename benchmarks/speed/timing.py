"""Times one variant of one network. Each runs in a process of its own, so that none inherits another's memory."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from ddbm_compat.adm import AdmNetwork
from ddbm_compat.unet.seeded import seeded_weights
from sdb_sampler import keep_freed_memory
from sdb_sampler.runtime.devices import exact_and_repeatable
from sdb_sampler.runtime.memory import is_out_of_memory

from .baselines import BASELINES, baseline
from .networks import timed_network

_C_NOISE = -173.25


class Timing(NamedTuple):
    """One variant at one batch size."""

    batch: int
    calls_per_s: float
    first_call_s: float
    peak_memory_mb: float | None
    output: np.ndarray  # For the first image, which is the same in every batch.


def _seconds(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return (time.perf_counter() - start) / repeats


def steady_seconds(work: Callable[[], object], device: torch.device, seconds: float) -> float:
    """The median of three stretches, which together last about `seconds`, or of three calls if those take longer."""
    once = _seconds(work, device)
    if repeats := int(seconds / 3 / once):
        return median(_seconds(work, device, repeats) for _ in range(3))
    return median([once, _seconds(work, device), _seconds(work, device)])


def _peak_megabytes(device: torch.device) -> float | None:
    """Allocated memory on a GPU; the whole process's resident memory on a CPU under Linux."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if device.type == "cpu" and sys.platform == "linux":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return None


@torch.no_grad()
def time_variant(name: str, variant: str, batches: Sequence[int], device: torch.device, seconds: float) -> list[Timing]:
    """`variant` is a baseline, a precision, or `fused`. Batches rise, and stop at the first that does not fit."""
    architecture, size = timed_network(name)
    weights = seeded_weights(architecture)
    timings = []
    if variant in BASELINES:
        network = baseline(variant, weights, architecture, device)
    else:
        keep_freed_memory()  # As the commands do.
        fused = variant == "fused"
        network = AdmNetwork(weights, architecture, device, "fp16" if fused else variant, fused=fused)
    del weights
    with nullcontext() if variant in BASELINES else exact_and_repeatable(device):
        for batch in sorted(batches):
            noise = np.random.default_rng(0).standard_normal((batch, architecture.inputs, size, size), np.float32)
            outputs = []
            call = partial(network, torch.from_numpy(noise).to(device), _C_NOISE)
            try:
                first = _seconds(lambda: outputs.append(call()[0].cpu().numpy()), device)  # noqa: B023
                steady = steady_seconds(call, device, seconds)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                break
            timings.append(Timing(batch, batch / steady, first, _peak_megabytes(device), outputs[0]))
    return timings


@torch.no_grad()
def matrix_rate(dtype: torch.dtype, device: torch.device, seconds: float) -> float:
    """Sustained operations a second in a large matrix product.

    On a CPU the product is also tried as a convolution, because PyTorch's BLAS can be far slower than oneDNN.
    """
    n = 2304 if device.type == "cpu" else 8192
    a, b = torch.randn(2, n, n, device=device).to(dtype)
    products: list[Callable[[], object]] = [lambda: a @ b]
    if device.type == "cpu":
        x = torch.randn(1, n // 9, 48, 48).to(dtype, memory_format=torch.channels_last)
        weight = b.view(n, n // 9, 3, 3).contiguous(memory_format=torch.channels_last)
        products.append(lambda: F.conv2d(x, weight, padding=1))
    for product in products:
        _seconds(product, device)
    return 2 * n**3 / min(steady_seconds(product, device, seconds) for product in products)
