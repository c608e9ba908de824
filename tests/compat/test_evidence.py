"""Settings come from the weights and from the trainers' own names, never from a guess."""

from pathlib import Path

import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.attention import read_attention
from ddbm_compat.checkpoint import Checkpoint
from ddbm_compat.evidence import resolve
from ddbm_compat.official import DEMO
from ddbm_compat.unet.architecture import infer
from ddbm_compat.unet.network import qkv_rows
from sdb_sampler.samplers.registry import samplers_for
from tests.helpers import refuse
from tests.recipes import weights_of

TINY = weights_of("tiny")
TRAINED = torch.load(DEMO)


def settings_of(name, weights=TINY, **given):
    architecture = infer({key: tuple(value.shape) for key, value in weights.items()})
    return resolve(Checkpoint(Path(name), weights, architecture, from_i2sb=name.endswith("latest.pt")), given)


def heads_first(weights, width):
    rows = {key: qkv_rows(len(value) // 3, "heads-first", width) for key, value in weights.items() if ".qkv." in key}
    return weights | {key: weights[key][order.argsort()] for key, order in rows.items()}


@pytest.mark.parametrize("width", [16, 32])
def test_trained_weights_give_their_order_and_width_whatever_the_file_format_suggests(width):
    torch.save(heads_first(TRAINED, width), "vp.pt")
    model = ddbm_compat.load("vp.pt", precision="fp32")
    assert model.settings.known["attention_order"] == ("heads-first", "the weights")
    assert model.settings.known["head_width"] == (width, "the weights")
    x, source = torch.randn(2, 1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    assert torch.equal(model(x, 0.5, source), ddbm_compat.load(precision="fp32", head_width=width)(x, 0.5, source))


def test_flat_trained_weights_need_no_order_given():
    flat = {
        key: value[..., 0] if key.endswith(("qkv.weight", "proj_out.weight")) else value
        for key, value in TRAINED.items()
    }
    assert settings_of("vp.pt", flat).known["attention_order"] == ("qkv-first", "the weights")


def heads_of(width, channels=128):
    """A projection whose queries and keys are alike within each head, as training makes them."""
    generator = torch.Generator().manual_seed(0)
    mixing = torch.block_diag(*torch.randn(channels // width, width, width, generator=generator))
    return torch.cat([mixing @ torch.randn(channels, 256, generator=generator) for _ in range(3)])


@pytest.mark.parametrize("width", [16, 32, 64])
def test_the_edge_of_a_head_shows_its_width(width):
    assert read_attention({"a.qkv.weight": heads_of(width)}) == ("qkv-first", {width})


@pytest.mark.parametrize("name", ["tiny", "tiny-adapted", "gray-wide"])
def test_untrained_weights_show_nothing(name):
    assert read_attention(weights_of(name)) == (None, frozenset())


def test_one_head_is_not_claimed_on_a_default():
    generator = torch.Generator().manual_seed(0)
    untrained = {key: torch.randn(value.shape, generator=generator) for key, value in TRAINED.items()}
    assert "one head" not in str(settings_of("vp.pt", untrained)) + str(settings_of("vp.pt", TRAINED))
    assert "one head" in str(settings_of("vp.pt", untrained, head_width=64))


@pytest.mark.parametrize(
    "name", ["label_smooth0.1", "lr_linear0.001", "what we've got", "kedi ve kopek", "vp of sales"]
)
def test_chance_words_say_nothing(name):
    for path in (f"{name}/weights.pt", f"runs/{name}.pt"):
        assert "bridge" in settings_of(path).open
        assert settings_of(path, bridge="vp").scalings == sdb.Scalings(sdb.VP())
    assert settings_of(f"{name}/model_vp.pt").scalings == sdb.Scalings(sdb.VP())


@pytest.mark.parametrize(
    ("folder", "scalings"),
    [
        ("e2h64_192d_vp", sdb.Scalings(sdb.VP())),
        ("my_run_ve", sdb.Scalings(sdb.VE())),
        ("e2h64_200d_vp_aug", sdb.Scalings(sdb.VP(), "ecsi", cov=0.125)),
        ("e2h64_200d_vp", sdb.Scalings(sdb.VP(), "ecsi", cov=0.125)),
        ("diode64_64d_linear0.25_aug_smooth0.5", sdb.Scalings(sdb.Linear(gamma_max=0.25), "ecsi", 0.5, 0.125, 0.5)),
    ],
)
def test_the_trainers_own_folders(folder, scalings):
    assert settings_of(f"{folder}/ema_0.9999_100.pt").scalings == scalings


def i2sb_file(folder):
    weights = weights_of("tiny-i2sb")
    Path(folder).mkdir()
    torch.save({"net": weights, "ema": {"shadow_params": list(weights.values())}}, f"{folder}/latest.pt")
    return f"{folder}/latest.pt"


@pytest.mark.parametrize("folder", ["blur-gauss", "inpaint-freeform1020"])
def test_i2sbs_noiseless_models_get_no_noise(folder):
    model = ddbm_compat.load(i2sb_file(folder))
    assert model.make_plan() == sdb.make_plan("markov", sdb.I2SB(beta_max=1), ot_ode=True)
    assert not any(sdb.make_plan(sampler, model.bridge).is_random for sampler in samplers_for(model.bridge))
    with pytest.raises(sdb.InputError, match="never saw"):
        sdb.sample(sdb.make_plan("sdb", sdb.I2SB(beta_max=1)), model, torch.zeros(1, 3, 8, 8))
    assert ddbm_compat.load(model.path, ot_ode=False).make_plan().is_random


def test_i2sbs_other_models_keep_their_noise_and_take_no_mask():
    model = ddbm_compat.load(i2sb_file("jpeg-10"))
    assert model.make_plan("markov").is_random
    with pytest.raises(sdb.InputError, match="I2SB"):
        sdb.sample(model.make_plan(), model, torch.zeros(1, 3, 8, 8), mask=torch.ones(8, 8))
    assert "beta_max" in settings_of("no_blur/latest.pt").open


def test_every_open_setting_is_named_at_once():
    torch.save(weights_of("gray-wide"), "weights.pt")
    message = refuse("sdb-sample --ckpt weights.pt")
    assert all(flag in message for flag in ("--bridge", "head_width=", "pixel_range="))


def test_a_models_bridge_brings_its_authors_grid():
    torch.save(TINY, "diode_ema_0.9999_440000.pt")
    bridge = ddbm_compat.load("diode_ema_0.9999_440000.pt").bridge
    assert sdb.make_plan("sdb", bridge, 10) == sdb.make_plan("sdb", sdb.VP(), 10, rho=0.8, t_min=2e-4)
