"""Any callable as a model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ddbm_compat
import sdb_sampler as sdb
from tests.helpers import bag, identity, pixels_of
from tests.recipes import error

SOURCE = 2 * torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)) - 1


def test_ddbms_scalings_round_a_raw_network_equal_the_loaded_model():
    loaded = ddbm_compat.load(precision="fp32")
    model = sdb.as_model(lambda inputs, c_noise: loaded.network(inputs, float(c_noise[0])), sdb.VP(), scalings="ddbm")
    plan = model.make_plan("dbim", 3)
    assert isinstance(model, sdb.Model) and isinstance(loaded, sdb.Model)
    torch.testing.assert_close(sdb.sample(plan, model, SOURCE), sdb.sample(plan, loaded, SOURCE), atol=1e-4, rtol=0)


def test_a_module_is_evaluated_and_left_as_it_was():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.Dropout())

        def forward(self, x, t, source):
            return self.layers(x)

    net = Net()
    plan = sdb.make_plan("dbim", sdb.VP(), 3)
    out = sdb.sample(plan, sdb.as_model(net, sdb.VP()), SOURCE)
    torch.testing.assert_close(out, sdb.sample(plan, lambda x, t, source: x, SOURCE, clamp=(-1, 1)), atol=1e-2, rtol=0)
    assert net.layers[1].training and not out.requires_grad
    assert net.layers[0].num_batches_tracked == 0


def test_a_subclass_needs_only_a_bridge_a_format_and_a_call():
    class Mine(sdb.Model):
        bridge = sdb.VE()
        image_format = sdb.ImageFormat(size=(16, 16))

        def __call__(self, x, t, source, labels=None):
            return source

    assert np.array_equal(sdb.translate(Mine(), bag(), "fast", 3), bag())


def test_a_latent_bridge_is_clamped_only_in_pixels():
    def encode(images):
        return 5 * F.pixel_unshuffle(images, 2)

    model = sdb.as_model(identity, sdb.VP(), encode=encode, decode=lambda codes: F.pixel_shuffle(codes, 2) / 5)
    plan = model.make_plan("fast", 3)
    torch.testing.assert_close(sdb.sample(plan, model, SOURCE), SOURCE)
    assert next(sdb.trajectory(plan, model, SOURCE)).state.shape == (2, 12, 4, 4)
    (file,) = sdb.sample_to_folder(plan, model, [bag()], "out", draw_trajectory=True)
    assert np.abs(pixels_of(file).astype(int) - bag()).max() <= 1
    with pytest.raises(sdb.InputError, match="latent"):
        sdb.sample(plan, model, SOURCE, mask=torch.ones(8, 8))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("bf16", 0.1)])
def test_gradients_flow_through_a_loaded_model_on_request(precision, tolerance):
    exact = ddbm_compat.load(precision="fp32", device="cpu")
    model = ddbm_compat.load(precision=precision, device="cpu")
    plan = model.make_plan("dbim", 2, t_max=0.5)
    options = {"keys": [0, 1], "clamp": (-9, 9)}
    source = SOURCE.clone().requires_grad_()
    assert not sdb.sample(plan, model, source, **options).requires_grad
    (gradient,) = torch.autograd.grad(sdb.sample(plan, model, source, gradients=True, **options).sum(), source)
    step = 0.003 * gradient / gradient.norm()
    above, below = (sdb.sample(plan, exact, SOURCE + sign * step, **options).sum() for sign in (1, -1))
    assert float(above - below) / 0.006 == pytest.approx(float(gradient.norm()), rel=tolerance)


def test_a_plan_takes_the_models_boot_noise_unless_it_chose_one():
    model = sdb.as_model(lambda x, t, source: 0.5 * x, sdb.Linear(), boot_noise=0.5)
    expected = sdb.sample(sdb.make_plan("sdb", sdb.Linear(), 4, boot_noise=0.5), model, SOURCE)
    unchosen = sdb.make_plan("sdb", sdb.Linear(), 4)
    unchosen.save("plan.json")
    by_hand = sdb.Plan("mine", sdb.Linear(), unchosen.rows)
    for plan in (sdb.make_plan("sdb", model.bridge, 4), unchosen, sdb.Plan.load("plan.json"), by_hand):
        assert torch.equal(sdb.sample(plan, model, SOURCE), expected)
    for plan in (sdb.make_plan("sdb", model.bridge, 4, boot_noise=0), replace(unchosen, boot_noise=0.0)):
        assert not torch.equal(sdb.sample(plan, model, SOURCE), expected)


@pytest.mark.parametrize("scale", [1e-9, 1e7])
def test_gradients_of_any_size_survive_float16(scale):
    gradients = []
    for precision in ("fp32", "fp16"):
        x = SOURCE.clone().requires_grad_()
        estimate = ddbm_compat.load(precision=precision, device="cpu")(x, 0.5, SOURCE)
        gradients.append(torch.autograd.grad(scale * estimate.square().sum(), x)[0] / scale)
    assert error(*gradients) < 0.02
