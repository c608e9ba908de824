"""The CUDA branches, without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ddbm_compat.official import OFFICIAL
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.cuda.eager import EagerOps
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import PlainOps
from ddbm_compat.unet.seeded import seeded_weights
from sdb_benchmarks.speed.benchmark import TOLERANCES
from tests.recipes import error

PRETEND = Path(__file__).parents[1] / "pretend_gpu"
BATCH = 7
aten = torch.ops.aten
needs_cuda_build = pytest.mark.skipif(
    not torch.version.cuda or torch.cuda.is_available(), reason="needs a CUDA build of torch, and no real GPU"
)


@needs_cuda_build
def test_the_commands_on_a_pretend_gpu():
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", PRETEND / "cases.py"]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(PRETEND)}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("fp16", torch.float16)])
@pytest.mark.parametrize("classes", [0, 3])
def test_the_eager_operations_compute_the_plain_network(precision, dtype, classes):
    architecture = Architecture(32, (32, 64), 1, (1,), classes=classes)  # Some groups span both sides of a skip.
    x = torch.randn(2, 6, 6, 10, generator=torch.Generator().manual_seed(0))
    outputs = []
    for ops in (EagerOps(dtype), PlainOps(torch.float32)):
        unet = UNet(seeded_weights(architecture), architecture, ops)
        outputs.append(unet(x, unet.condition(torch.tensor(-100.0), torch.tensor([2, 0]) if classes else None)))
    assert error(*outputs) < TOLERANCES[precision]


class Traffic(TorchDispatchMode):
    """Counts the bytes of the feature maps that each operation reads and writes, and the casts of constants."""

    def __init__(self):
        super().__init__()
        self.bytes = self.largest = self.casts = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        if func is aten.convolution.default:  # As cuDNN leaves it.
            out = out.contiguous(memory_format=torch.channels_last)
        moves_nothing = func.is_view or "empty" in func.__name__ or func is aten._unsafe_view.default
        if isinstance(out, torch.Tensor | tuple) and not moves_nothing:
            tensors = [each for each in tree_leaves((args, out)) if isinstance(each, torch.Tensor)]
            maps = [each for each in tensors if each.dim() and len(each) % BATCH == 0]
            if func is aten.native_group_norm.default:
                # It reads its input twice, and channels-first. Only some versions of torch show the copy for that.
                maps += [args[0]] * (1 if args[0].is_contiguous() else 3)
            self.bytes += sum(each.numel() * each.itemsize for each in maps) // BATCH
            self.largest = max([self.largest, *(each.numel() // BATCH for each in maps)])
            self.casts += func is aten._to_copy.default and not maps
        return out


def traffic(layout, ops):
    architecture = layout.architecture
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        weights = {key: torch.empty(shape, device="cuda") for key, shape in architecture.shapes().items()}
        unet = UNet(weights, architecture, ops, device="cuda")
        conditioning = unet.condition(torch.zeros((), device="cuda"))
        x = torch.empty(BATCH, 6, layout.size, layout.size, device="cuda")
        with Traffic() as counted:
            unet(x, conditioning)
    return counted


@needs_cuda_build
@pytest.mark.parametrize("name", OFFICIAL)
def test_the_eager_operations_move_a_third_less(name, monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, k, v: torch.empty_like(q))
    layout = OFFICIAL[name]
    plain, eager = (traffic(layout, kind(torch.float16)) for kind in (PlainOps, EagerOps))
    print(f"MB an image: {plain.bytes / 1e6:.0f}, {eager.bytes / 1e6:.0f}; casts: {plain.casts}, {eager.casts}")
    assert eager.bytes <= plain.bytes * 2 / 3
    assert eager.casts == 1
    assert eager.largest == layout.architecture.largest_map(layout.size, layout.size)
