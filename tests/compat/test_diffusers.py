"""DDPM and DDIM against diffusers' own schedulers, with the same noise.

A small seeded pipeline always runs. google/ddpm-cifar10-32 runs too if it is in Hugging Face's cache.
"""

from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache

import ddbm_compat
import sdb_sampler as sdb
from tests.helpers import pixels_of, refuse, run
from tests.recipes import error

diffusers = pytest.importorskip("diffusers")
REAL = "google/ddpm-cifar10-32"


def small_pipeline(folder, width=32, **schedule):
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = diffusers.UNet2DModel(8, block_out_channels=(width, width), layers_per_block=1, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler(**schedule)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["small", REAL])
@pytest.mark.parametrize(("sampler", "eta"), [("ddpm", None), ("ddim", 0.0), ("ddim", 0.5)])
def test_matches_diffusers(name, sampler, eta):
    if name == REAL and not try_to_load_from_cache(REAL, "diffusion_pytorch_model.safetensors"):
        pytest.skip(f"{REAL} is not in the cache")
    model = ddbm_compat.load(small_pipeline(name) if name == "small" else name, precision="fp32", device="cpu")
    unet = diffusers.UNet2DModel.from_pretrained(model.path.parent, low_cpu_mem_usage=False)
    kind = diffusers.DDPMScheduler if sampler == "ddpm" else diffusers.DDIMScheduler
    scheduler = kind.from_config(kind.load_config(Path("small/scheduler") if name == "small" else model.path.parent))
    scheduler.set_timesteps(5)
    shape, generator = (1, 3, *model.image_format.size), torch.Generator().manual_seed(0)
    draws = [torch.randn(shape, generator=generator) for _ in range(6)]

    x = torch.randn(shape, generator=generator.manual_seed(0))
    options = {} if eta is None else {"eta": eta, "use_clipped_model_output": True}
    with torch.no_grad():
        for t in scheduler.timesteps:
            x = scheduler.step(unet(x, t).sample, t, x, generator=generator, **options).prev_sample

    ours = sdb.sample(model.make_plan(sampler, 5, eta=eta), model, torch.zeros(shape), noise=draws.__getitem__)
    torch.testing.assert_close(ours, x, atol=1e-3, rtol=0)


def test_a_wide_network_and_its_gradient_match_diffusers_own():
    model = ddbm_compat.load(small_pipeline("wide", width=96), precision="fp32", device="cpu")
    unet = diffusers.UNet2DModel.from_pretrained("wide/unet", low_cpu_mem_usage=False)
    x = torch.randn(2, 3, 16, 20, generator=torch.Generator().manual_seed(0), requires_grad=True)
    outputs = [model.network(x, 300.0, None), unet(x, 300).sample]
    assert error(*(out.detach() for out in outputs)) < 1e-5
    assert error(*(torch.autograd.grad(out.square().sum(), x)[0] for out in outputs)) < 1e-5


def test_the_command_needs_no_input():
    run(f"sdb-sample --ckpt {small_pipeline('pipeline')} --limit 2 --nfe 3 --sampler edm --out out")
    first, second = (pixels_of(f"out/sample_000{i}.png") for i in (0, 1))
    assert first.shape == (8, 8, 3)
    assert (first != second).any()


def test_tune_needs_no_input_either(monkeypatch):
    monkeypatch.setattr("sdb_benchmarks.tuning.fitting.STEPS", 2)
    monkeypatch.setattr("sdb_benchmarks.tuning.verdict.PUBLISHED", ("ddim",))
    run(f"sdb-bench tune --ckpt {small_pipeline('pipeline')} --limit 16 --nfe 2 --features random")
    assert sdb.Plan.load("plan.json").nfe == 2


def test_another_schedule_is_refused():
    folder = small_pipeline("pipeline", beta_schedule="squaredcos_cap_v2")
    assert "beta_schedule" in refuse(f"sdb-sample --ckpt {folder}")


def test_the_record_follows_the_configuration_and_the_weights_are_the_models_own():
    model = ddbm_compat.load(small_pipeline("pipeline"), precision="fp32")
    x = torch.ones(1, 3, 8, 8)
    before = model(x, 500, x)
    config = Path("pipeline/unet/config.json")
    config.write_text(config.read_text().replace('"silu"', '"relu"'))
    assert ddbm_compat.load("pipeline", precision="fp32").record() != model.record()
    with model.path.open("r+b") as file:
        file.write(bytes(model.path.stat().st_size))
    assert torch.equal(model(x, 500, x), before)
