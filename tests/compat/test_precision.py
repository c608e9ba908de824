import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.adm import AdmNetwork
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import PlainOps
from sdb_benchmarks.speed.baselines import baseline
from sdb_benchmarks.speed.benchmark import TOLERANCES
from sdb_benchmarks.speed.networks import seeded_weights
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
