import subprocess
import sys

import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.adm import AdmNetwork
from ddbm_compat.precision import _works
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import PlainOps
from ddbm_compat.unet.seeded import seeded_weights
from sdb_benchmarks.speed.baselines import baseline
from sdb_benchmarks.speed.benchmark import TOLERANCES
from tests.recipes import error

CPU = torch.device("cpu")
ARCHITECTURE = Architecture(64, (64, 128), 1, (1,))
WEIGHTS = seeded_weights(ARCHITECTURE)


def inputs(*size):
    return torch.randn(2, 6, *size, generator=torch.Generator().manual_seed(0))


def plain(x):
    unet = UNet(WEIGHTS, ARCHITECTURE, PlainOps(torch.float32))
    return unet(x, unet.condition(torch.tensor(-100.0)))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8"])
def test_each_precision_stays_near_the_plain_operations_as_shapes_change(precision):
    try:
        network = AdmNetwork(WEIGHTS, ARCHITECTURE, CPU, precision)
    except sdb.InputError as reason:
        pytest.skip(str(reason))
    for size in ((6, 10), (32, 34), (6, 10)):
        assert error(network(inputs(*size), -100.0), plain(inputs(*size))) < TOLERANCES[precision]


def test_the_speed_baseline_computes_the_same_network():
    assert error(baseline("dbim", WEIGHTS, ARCHITECTURE, CPU)(inputs(8, 8), -100.0), plain(inputs(8, 8))) < 1e-5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")
def test_graphs_follow_their_inputs():
    fused, exact = ddbm_compat.load(fused=True), ddbm_compat.load(precision="fp32")
    for batch, t in ((2, 0.9), (1, 0.5), (2, 0.1)):
        x, source = inputs(32, 32)[:batch].cuda().chunk(2, 1)
        assert error(fused(x, t, source), exact(x, t, source)) < 3e-3


@pytest.mark.parametrize(
    "setting", ['torch.backends.fp32_precision = "tf32"', 'torch.set_float32_matmul_precision("medium")']
)
def test_the_callers_precision_settings_are_suspended_and_restored(setting):
    program = f"""
import torch
from sdb_sampler.runtime.devices import exact_and_repeatable
{setting}
backends = torch.backends
devices = dict(cuda=[backends.cudnn.conv, backends.cuda.matmul], cpu=[backends.mkldnn.conv, backends.mkldnn.matmul])
for device, operations in devices.items():
    before = [each.fp32_precision for each in operations]
    with exact_and_repeatable(torch.device(device)):
        assert all(each.fp32_precision in ("ieee", "none") for each in operations)
    assert [each.fp32_precision for each in operations] == before
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_callers_autocast_does_not_narrow_fp32():
    model = ddbm_compat.load(precision="fp32", device="cpu")
    x, source = inputs(8, 8).chunk(2, 1)
    with torch.autocast("cpu"):
        inside = model(x, 0.5, source)
    assert torch.equal(inside, ddbm_compat.load(precision="fp32", device="cpu")(x, 0.5, source))


@pytest.mark.parametrize("gone", ["torch.cpu._is_avx2_supported", "torch.ops.mkldnn._convolution_pointwise"])
def test_the_plain_operations_take_over_where_a_private_call_has_gone(gone, monkeypatch):
    monkeypatch.setattr(gone, None)
    monkeypatch.setattr("ddbm_compat.precision._works", _works.__wrapped__)
    network = AdmNetwork(WEIGHTS, ARCHITECTURE, CPU, "fp32")
    assert error(network(inputs(8, 8), -100.0), plain(inputs(8, 8))) < 1e-5
