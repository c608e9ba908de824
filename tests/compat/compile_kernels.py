"""Compiles each kernel for sm_90, which needs no GPU. It runs in its own process, outside Triton's interpreter."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ddbm_compat.unet.cuda import kernels

FLOAT32 = ("bias", "sums", "sums_a", "sums_b", "gain", "shift", "pending", "affine", "scale")
POINTERS = dict.fromkeys(FLOAT32, "*fp32") | dict.fromkeys(("h", "x", "residual", "out", "pooled"), "*fp16")


def build(kernel, types=None, warps=4, **constants):
    known = POINTERS | (types or {}) | dict.fromkeys(constants, "constexpr")
    source = ASTSource(kernel, {name: known.get(name, "i32") for name in kernel.arg_names}, constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps, "num_stages": 3})
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 227 * 1024, "more shared memory than a Hopper block has"
    print(kernel.__name__)
    return compiled.asm["ptx"]


build(kernels.finish, RESIDUAL=2, STORE=True, LOOPS=8, BP=32, BC=64)
build(kernels.fold, warps=1, PENDING=True, BG=16)
build(kernels.activate, SILU=True, POOL=True, BP=32, BC=64)
build(kernels.activate, {"out": "*fp8e4nv"}, SILU=True, POOL=False, BP=64, BC=64)
blocks = {"x": "1, 16, 16, 128", "weight_a": "128, 128", "weight_b": "64, 128"}
descriptors = {name: f"tensordesc<fp8e4nv[{block}]>" for name, block in blocks.items()}
ptx = build(kernels.conv3x3, descriptors, warps=8, RESIDUAL=True, BH=16, BW=16, NA=128, NB=64, BK=128)
print("wgmma" if "wgmma" in ptx else "no tensor-core instructions")
