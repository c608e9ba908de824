"""Precisions: which one a device takes by default, and the operations that run it."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F

from sdb_sampler.errors import require
from sdb_sampler.runtime.precisions import PRECISIONS

from .unet.cpu import CpuOps, Int8Ops
from .unet.cuda.eager import EagerOps
from .unet.plain import PlainOps

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def _cpu_has(feature: str) -> bool:
    """Whether oneDNN can use these instructions. PyTorch has no public way to ask in every supported version."""
    supported = getattr(torch.cpu, f"_is_{feature}_supported", None)
    return torch.backends.mkldnn.is_available() and supported is not None and supported()


@cache
def _works(kind: type[CpuOps], dtype: torch.dtype) -> bool:
    """Whether the private oneDNN operations that `kind` calls are still there, and still convolve."""
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.rand(2, 96, 96, 3, 3, generator=generator, dtype=torch.float32, device="cpu")
    expected = F.conv2d(x, weight, padding=1)
    ops = kind(dtype)
    try:
        found = ops.linear(x.to(dtype, memory_format=ops.layout), ops.pack(weight), x.new_zeros(96))
        return torch.allclose(found.float(), expected.float(), rtol=0.05)
    except (AttributeError, RuntimeError, TypeError):
        return False


def pick_precision(name: str, device: torch.device) -> str:
    """`name`, or for `auto` the narrowest type that is safe and fast on `device`."""
    if name == "auto":
        if device.type == "cuda":
            return "fp16"
        return "bf16" if device.type == "cpu" and _cpu_has("avx512_bf16") else "fp32"
    require(name in PRECISIONS, f"unknown precision {name!r}; choose from {', '.join(PRECISIONS)}")
    return name


def _has_triton_for(device: torch.device, capability: tuple[int, int]) -> bool:
    return (
        device.type == "cuda" and torch.cuda.get_device_capability(device) >= capability and bool(find_spec("triton"))
    )


def can_fuse(precision: str, device: torch.device) -> bool:
    """Whether the fused path is worth a trial as the default."""
    return precision in ("fp16", "bf16") and _has_triton_for(device, (8, 0))


def _fused_ops(precision: str, device: torch.device) -> PlainOps:
    what = "fp8" if precision == "fp8" else "the fused path"
    needed = (9, 0) if precision == "fp8" else (8, 0)
    capable = _has_triton_for(device, needed)
    require(capable, f"{what} needs Triton and a CUDA GPU of compute capability {needed[0]}.0 or more")
    require(precision in ("fp16", "bf16", "fp8"), f"the fused path runs in fp16, bf16 or fp8, not {precision}")
    from .unet.cuda.fused import Fp8Ops, FusedOps

    if precision == "fp8":
        card: Any = torch.cuda.get_device_properties(device)
        return Fp8Ops(torch.float16, card.shared_memory_per_block_optin)
    return FusedOps(DTYPES[precision])


def pick_ops(precision: str, device: torch.device, fused: bool = False) -> PlainOps:
    """The fastest set of operations that runs `precision` on `device`, with Triton only if `fused` or in fp8."""
    if fused or precision == "fp8":
        return _fused_ops(precision, device)
    onednn = device.type == "cpu" and _cpu_has("avx2")
    if precision == "int8":
        require(onednn and _cpu_has("vnni"), "int8 needs a CPU with AVX-512 VNNI instructions")
        dtype = DTYPES[pick_precision("auto", device)]
        lacking = f"int8 needs operations that torch {torch.__version__} lacks; use another precision"
        require(_works(Int8Ops, dtype), lacking)
        return Int8Ops(dtype)
    dtype = DTYPES[precision]
    if device.type == "cuda":
        return EagerOps(dtype)
    tuned = onednn and precision in ("fp32", pick_precision("auto", device))
    return CpuOps(dtype) if tuned and _works(CpuOps, dtype) else PlainOps(dtype)
