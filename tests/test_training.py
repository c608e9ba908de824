"""The training script writes checkpoints that the commands load."""

import pytest
import torch
from click.testing import CliRunner

import ddbm_compat
from ddbm_compat.official import DEMO
from sdb_sampler.bridges import BRIDGES, make_bridge
from sdb_sampler.scalings import Scalings
from tests.helpers import run
from training.train import main, noisy_batch


@pytest.mark.parametrize("kind", BRIDGES)
def test_inputs_and_targets_have_unit_variance_on_any_bridge(kind):
    torch.manual_seed(0)
    inputs, _, wanted = noisy_batch(Scalings(make_bridge(kind)), *(0.5 * torch.randn(2, 16, 3, 32, 32)))
    for each in (inputs[:, :3], wanted):
        assert (each.std((1, 2, 3)) - 1).abs().max() < 0.06


@pytest.mark.parametrize(("options", "kind", "boot_noise"), [("--boot-noise 0.5", "linear", 0.5), ("", "ddpm", 0)])
def test_a_trained_file_loads_and_samples(options, kind, boot_noise):
    line = f"--out model.pt --bridge {kind} {options} --steps 2 --batch-size 2 --pairs 4 --no-compile"
    assert CliRunner().invoke(main, line, catch_exceptions=False).exit_code == 0
    model = ddbm_compat.load("model.pt")
    assert (model.bridge.kind, model.make_plan().boot_noise) == (kind, boot_noise)
    assert "Wrote 1 samples" in run("sdb-sample --ckpt model.pt --limit 1 --nfe 3")


def test_the_demo_is_small():
    assert DEMO.stat().st_size < 4_000_000
