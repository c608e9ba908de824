"""Compiles every kernel that a network launches, through Triton's own launcher. It needs no GPU.

    python tests/compat/compile_kernels.py LAYOUT 80,86,89,90,120

LAYOUT is e2h, diode, or block: one block in which every kernel has its largest tiles. FP8 is compiled from 90 up.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from ddbm_compat.official import OFFICIAL
from ddbm_compat.unet.cuda.fused import Fp8Ops, FusedOps
from ddbm_compat.unet.network import UNet

SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # The most that a block may have.


class Driver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def blank(*shape):
    return torch.empty(shape, device="meta")


def launch_block(ops):
    stem = ops.conv(blank(2, 8, 16, 16).half(), ops.pack(blank(384, 8, 3, 3)), blank(384))
    kernel = ops.pack(blank(192, 384, 3, 3))
    ops.conv(ops.norm([stem], blank(384), blank(384), feeds=kernel)[0], kernel, blank(192))


def launch_layout(ops, layout):
    weights = {key: blank(*shape) for key, shape in layout.architecture.shapes().items()}
    unet = UNet(weights, layout.architecture, ops, device="meta")
    unet(blank(16, 6, layout.size, layout.size), unet.condition(blank()))


def main(name, capabilities):
    compiled = {}
    launch = JITFunction.run

    def compile_only(function, *args, grid, warmup, **kwargs):
        assert grid[0] < 2**31 and all(count < 2**16 for count in grid[1:])
        kernel = launch(function, *args, grid=grid, warmup=True, **kwargs)
        compiled[kernel.hash] = kernel

    JITFunction.run = compile_only
    for capability in capabilities:
        compiled.clear()
        triton.runtime.driver.set_active(Driver(capability))
        shared = SHARED_KIB[capability] * 1024
        for ops in [FusedOps(torch.float16), *[Fp8Ops(torch.float16, shared)] * (capability >= 90)]:
            launch_block(ops) if name == "block" else launch_layout(ops, OFFICIAL[name])
        for kernel in compiled.values():
            assert kernel.asm["cubin"]
            assert kernel.metadata.shared <= shared, f"{kernel.name} needs {kernel.metadata.shared} shared bytes"
            assert kernel.name != "conv3x3" or "mma" in kernel.asm["ptx"]
        print(f"sm_{capability}", *sorted({kernel.name for kernel in compiled.values()}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], map(int, sys.argv[2].split(",")))
