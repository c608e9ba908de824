import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ddbm_compat.adm import AdmNetwork
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.cpu import Tiled
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import PlainOps
from ddbm_compat.unet.seeded import seeded_weights
from ddbm_compat.unet.winograd import Winograd
from tests.recipes import error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
SIDES = st.integers(1, 70)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.integers(1, 5), SIDES, SIDES, st.sampled_from([2, 4]), st.booleans())
def test_a_layer_is_the_direct_convolution_on_any_size(batch, height, width, tile, upsamples):
    torch.manual_seed(0)
    weight = torch.randn(5, 8, 3, 3)
    bias = torch.randn(5)
    x = torch.randn(batch, 8, height, width).contiguous(memory_format=torch.channels_last)
    expected = F.conv2d(
        F.interpolate(x, scale_factor=1 + upsamples).double(), weight.double(), bias.double(), padding=1
    )
    assert error(Winograd(weight, tile, upsamples=upsamples)(x, bias), expected) < 5e-6


def test_a_wide_network_and_its_gradient_match_the_plain_operations():
    architecture = Architecture(96, (96, 128), 1, (), inputs=2, outputs=1)
    weights = seeded_weights(architecture)
    network = AdmNetwork(weights, architecture, torch.device("cpu"), "fp32")
    plain = UNet(weights, architecture, PlainOps(torch.float32))
    for size in ((18, 22), (4, 6), (18, 22)):
        x = torch.randn(2, 2, *size, generator=torch.Generator().manual_seed(0), requires_grad=True)
        expected = plain(x, plain.condition(torch.tensor(-100.0)))
        assert error(network(x.detach(), -100.0), expected.detach()) < 1e-5
        gradients = [torch.autograd.grad(out.square().sum(), x)[0] for out in (network(x, -100.0), expected)]
        assert error(*gradients) < 1e-5


@pytest.mark.parametrize("resampling", ["same", "up"])
@pytest.mark.parametrize("side", [3, 17])
def test_a_layer_has_first_and_second_derivatives(resampling, side):
    torch.manual_seed(0)
    weight = torch.randn(5, 8, 3, 3)
    x = torch.randn(2, 8, side, side, requires_grad=True)
    direct = F.conv2d(F.interpolate(x, scale_factor=2 if resampling == "up" else 1), weight, padding=1)
    derivatives = []
    for out in (Tiled(weight, resampling)(x, None), direct):
        (first,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        derivatives.append((first.detach(), *torch.autograd.grad(first.square().sum(), x)))
    assert all(error(ours, theirs) < 1e-5 for ours, theirs in zip(*derivatives, strict=True))
