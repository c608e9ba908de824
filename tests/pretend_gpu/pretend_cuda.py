"""`torch.cuda` for the pretend device: one Hopper card with streams and graphs. It needs a CUDA build of torch.

Triton cannot run on it, so PRETEND_KERNELS says what stands in for the fused operations: `right`, `wrong` or `crash`.
"""

import os
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from pretend_tensors import Mode, OnDevice, tapes

replays = []


class Graph:
    def __init__(self):
        self.steps = []

    def pool(self):
        return 0

    def replay(self):
        replays.append(len(self.steps))
        for step in self.steps:
            step()


@contextmanager
def capturing(graph, pool=None, **options):
    tapes.append(graph.steps)
    try:
        yield
    finally:
        tapes.pop()


def attention(q, k, v, **options):
    """PyTorch's own would ask the driver which kernel to use."""
    if not isinstance(q, OnDevice):
        return real_attention(q, k, v, **options)
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def stand_in_for_kernels(kind):
    from ddbm_compat.unet.plain import PlainOps

    class FusedOps(PlainOps):
        differentiable = False

        def head(self, x, kernel, bias):
            if kind == "crash":
                os.abort()
            out = super().head(x, kernel, bias)
            if kind == "wrong":  # In the last image alone, as an overflowing index would be.
                out[-1] *= 1.02
            return out

    sys.modules["ddbm_compat.unet.cuda.fused"] = SimpleNamespace(
        FusedOps=FusedOps, Fp8Ops=lambda dtype, shared_bytes: FusedOps(dtype)
    )


def nothing(*args, **kwargs):
    return None


real_attention = F.scaled_dot_product_attention


def install():
    card = SimpleNamespace(name="pretend GPU", total_memory=80 * 2**30, major=9, minor=0)
    card.shared_memory_per_block_optin = 227 * 1024
    stream = SimpleNamespace(wait_stream=nothing)
    replacements = {
        **dict.fromkeys(("_lazy_init", "synchronize", "empty_cache"), nothing),
        **dict.fromkeys(("Stream", "current_stream"), lambda *args: stream),
        **dict.fromkeys(("current_device", "max_memory_allocated"), lambda *args: 0),
        "stream": nullcontext,
        "device": nullcontext,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": lambda device=None: card,
        "CUDAGraph": Graph,
        "graph": capturing,
    }
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, replacement)
    torch.accelerator.synchronize = nothing
    F.scaled_dot_product_attention = attention
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    stand_in_for_kernels(os.environ.get("PRETEND_KERNELS", "right"))
    Mode().__enter__()
