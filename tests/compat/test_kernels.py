"""The Triton kernels against the plain operations: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.cuda.eager import EagerOps
from ddbm_compat.unet.cuda.fused import FP8, Fp8Ops, FusedOps
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import PlainOps
from ddbm_compat.unet.seeded import seeded_weights
from sdb_sampler.runtime.devices import exact_and_repeatable
from tests.recipes import error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PLAIN = PlainOps(torch.float32)
EAGER = EagerOps(torch.float16)
FUSED = FusedOps(torch.float16)


@pytest.fixture(autouse=True)
def seeded_and_without_tf32():
    torch.manual_seed(0)
    with exact_and_repeatable(torch.device(DEVICE)):
        yield


def feature_map(*shape):
    return (torch.randn(shape, device=DEVICE) + 0.5).half().contiguous(memory_format=torch.channels_last)


def vector(*shape):
    return torch.randn(shape, device=DEVICE)


def both_convs(x, outputs, size=3, resampling="same", bias=None, residual=None, transient=False):
    weight = vector(outputs, x.shape[1], size, size) / (size * x.shape[1] ** 0.5)
    bias = vector(outputs) if bias is None else bias
    plain = PLAIN.conv(x.float(), PLAIN.pack(weight, resampling), bias, None if residual is None else residual.float())
    return plain, FUSED.conv(x, FUSED.pack(weight, resampling), bias, residual, transient=transient)


@pytest.mark.parametrize(
    ("size", "resampling", "shape", "residual_shape"),
    [
        (3, "same", (5, 7), None),
        (3, "same", (1, 1), (1, 1)),
        (3, "same", (19, 17), (19, 17)),
        (3, "same", (6, 10), (3, 5)),
        (1, "same", (3, 11), (3, 11)),
        (3, "up", (3, 5), None),
        (3, "down", (6, 10), None),
    ],
)
def test_conv_and_its_sums(size, resampling, shape, residual_shape):
    residual = residual_shape and feature_map(2, 96, *residual_shape)
    plain, fused = both_convs(feature_map(2, 32, *shape), 96, size, resampling, vector(2, 96), residual)
    assert error(fused.values, plain.values) < 1e-3
    assert error(fused.sums.sum(1)[:, 0], plain.values.sum((2, 3))) < 1e-3
    assert error(fused.sums.sum(1)[:, 1], plain.values.square().sum((2, 3))) < 1e-3


@pytest.mark.parametrize("pool", [False, True])
def test_norm_with_a_group_across_the_skip_boundary(pool):
    # 96 channels make groups of 3, so the group of channels 63, 64 and 65 lies in both sources.
    plain, fused = zip(*(both_convs(feature_map(2, 32, 6, 10), channels) for channels in (64, 32)), strict=True)
    gain, shift, weight = vector(96), vector(96), vector(32, 96, 1, 1)
    expected, expected_raw = PLAIN.norm(plain, gain, shift, pool=pool)
    out, raw = FUSED.norm(fused, gain, shift, pool=pool)
    assert error(out, expected) < 2e-3
    assert error(FUSED.project(raw, FUSED.pack(weight)), PLAIN.project(expected_raw, PLAIN.pack(weight))) < 2e-3


def test_norm_applies_a_pending_bias_and_a_gain_for_each_image():
    plain, fused = both_convs(feature_map(2, 32, 5, 3), 64, bias=vector(2, 64), transient=True)
    gain, shift = vector(2, 128).chunk(2, 1)
    assert (
        error(FUSED.norm([fused], gain, shift, silu=False)[0], PLAIN.norm([plain], gain, shift, silu=False)[0]) < 2e-3
    )


@pytest.mark.parametrize(("inputs", "outputs", "height"), [(64, 64, 8), (128, 128, 8), (64, 192, 16)])
def test_fp8_convolution_is_exact_on_its_rounded_operands(inputs, outputs, height):
    ops = Fp8Ops(torch.float16)
    x, residual = feature_map(2, inputs, height, 32).to(FP8), feature_map(2, outputs, height // 2, 16)
    weight, bias = vector(outputs, inputs, 3, 3) / 24, vector(2, outputs)
    kernel = ops.pack(weight)
    rounded = (kernel.matrix.float() * kernel.scale[:, None]).view(outputs, 3, 3, inputs).permute(0, 3, 1, 2)
    expected = PLAIN.conv(x.float(), PLAIN.pack(rounded), bias, residual.float()).values
    out = ops.conv(x, kernel, bias, residual)
    assert error(rounded, weight) < 2**-4
    assert error(out.values, expected) < 3e-3
    assert error(out.sums.sum(1)[:, 0], expected.sum((2, 3))) < 3e-3


def test_fp8_is_used_only_where_tiles_fit():
    ops = Fp8Ops(torch.float16)
    kernel = ops.pack(vector(64, 64, 3, 3))
    for shape, dtype in (((8, 16), FP8), ((8, 12), torch.float16)):
        source = both_convs(feature_map(1, 32, *shape), 64)[1]
        assert ops.norm([source], vector(64), vector(64), feeds=kernel)[0].dtype == dtype


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture(32, (32, 64), 1, (1,), inputs=2, outputs=1),
        Architecture(32, (32, 32), 1, (), classes=3, scale_shift=False, residual_resampling=False),
    ],
    ids=["one-channel", "plain-blocks-with-labels"],
)
def test_whole_network_on_an_odd_size(architecture):
    weights, x = seeded_weights(architecture), vector(1, architecture.inputs, 6, 10)
    labels = torch.tensor([2], device=DEVICE) if architecture.classes else None
    outputs = []
    eager, plain = (UNet(weights, architecture, ops, head_width=32, device=DEVICE) for ops in (EAGER, PLAIN))
    for unet in (eager.over(FUSED), plain):
        outputs.append(unet(x, unet.condition(torch.tensor(-173.25, device=DEVICE), labels)))
    assert error(*outputs) < 3e-3


def test_kernels_compile_and_fit_on_every_supported_card():
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), "block", "80,86,89,90,120"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    expected = [f"sm_{number} activate {'conv3x3 ' * (number >= 90)}finish fold" for number in (80, 86, 89, 90, 120)]
    assert result.stdout.splitlines() == expected
