"""Details of the loop, the padding and `fast` that change pictures without breaking anything."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ddbm_compat
import sdb_sampler as sdb
from sdb_sampler.plan import Row, Weights
from tests.helpers import bag, save


def test_padding_goes_to_the_bottom_right_and_is_cropped_from_there():
    model = ddbm_compat.load(precision="fp32")
    x, source = torch.randn(2, 1, 3, 13, 10, generator=torch.Generator().manual_seed(0))

    def mirrored(image):
        return torch.from_numpy(np.pad(image, ((0, 0), (0, 0), (0, 3), (0, 2)), "symmetric"))

    whole = model(mirrored(x), 0.5, mirrored(source))
    torch.testing.assert_close(model(x, 0.5, source), whole[..., :13, :10])


def test_the_network_sees_grey_where_the_mask_is_white():
    mask = np.zeros((16, 16), np.uint8)
    mask[4:9, 2:12] = 255
    images = sdb.find_images(save("in.png", bag()), masks=save("mask.png", mask))
    seen = []

    def watching(x, t, source):
        seen.append(source)
        return x

    sdb.sample_to_folder(sdb.make_plan("dbim", sdb.VP(), 2), watching, images, "out")

    expected = sdb.ImageFormat().to_tensor(bag()).masked_fill(torch.from_numpy(mask > 0), 0)
    assert torch.equal(seen[-1][0], expected)


def test_fast_extrapolates_the_estimate_forwards():
    plan = sdb.make_plan("fast", sdb.VP(), 6)
    for row, following in zip(plan.rows[2:-1], plan.rows[3:], strict=True):
        step = plan.bridge.log_snr(following.time) - plan.bridge.log_snr(row.time)
        assert step > 0
        assert row.weights.previous_estimate < 0


def test_large_opposite_weights_on_one_tensor_cancel_exactly():
    row = Row(0.5, Weights(state=1e6 + 0.25, anchor=-1e6))
    plan = sdb.Plan("cancelling", sdb.VP(), (row,), Weights(anchor=1))
    source = F.normalize(torch.rand(2, 50, generator=torch.Generator().manual_seed(0)))
    assert sdb.sample(plan, lambda x, t, source: x, source) == pytest.approx(0.25 * source, rel=1e-6)
