"""Precisions: which one a device takes by default, and the operations that run it."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

import torch

from sdb_sampler.errors import require

from .unet.cpu import CpuOps, Int8Ops
from .unet.plain import PlainOps

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
PRECISIONS = (*DTYPES, "fp8", "int8")


def cpu_has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def pick_precision(name: str, device: torch.device) -> str:
    if name == "auto":
        return "fp16" if device.type == "cuda" else "bf16" if device.type == "cpu" and cpu_has_bf16() else "fp32"
    require(name in PRECISIONS, f"unknown precision {name!r}; choose from auto, {', '.join(PRECISIONS)}")
    return name


def pick_ops(precision: str, device: torch.device, fused: bool = False) -> PlainOps:
    if fused or precision == "fp8":
        what = "fp8" if precision == "fp8" else "the fused path"
        needed = (9, 0) if precision == "fp8" else (8, 0)
        capable = device.type == "cuda" and torch.cuda.get_device_capability(device) >= needed and find_spec("triton")
        require(capable, f"{what} needs Triton and a CUDA GPU of compute capability {needed[0]}.0 or more")
        require(precision in ("fp16", "bf16", "fp8"), f"the fused path runs in fp16, bf16 or fp8, not {precision}")
        from .unet.fused import Fp8Ops, FusedOps

        return Fp8Ops(torch.float16) if precision == "fp8" else FusedOps(DTYPES[precision])
    onednn = device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
    if precision == "int8":
        require(onednn and torch.cpu._is_vnni_supported(), "int8 needs a CPU with AVX-512 VNNI instructions")
        return Int8Ops(DTYPES[pick_precision("auto", device)])
    tuned = onednn and (precision == "fp32" or (precision == "bf16" and cpu_has_bf16()))
    return (CpuOps if tuned else PlainOps)(DTYPES[precision])


def exact_and_repeatable(device: torch.device) -> AbstractContextManager[object]:
    """Keeps cuDNN from TF32, which is not float32, and from algorithms whose sums vary between runs."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
