"""The files that people hold, and the evidence for their settings."""

import hashlib
import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.checkpoint import Checkpoint
from ddbm_compat.evidence import resolve
from ddbm_compat.official import OFFICIAL
from tests.helpers import pixels_of, refuse, run, save, sketch
from tests.recipes import OUTPUTS, error, inputs_of, weights_of

TINY = weights_of("tiny")


def saved(name, content=TINY, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, name, **options)
    return Path(name)


def denoising_error(path, case="vp", network="tiny", t=0.4):
    x, source = inputs_of(network)
    return error(ddbm_compat.load(path, precision="fp32")(x, t, source)[0], OUTPUTS[f"denoiser/{case}"][1])


def views_of_one_storage():
    flat = torch.cat([value.flatten() for value in TINY.values()]).split([value.numel() for value in TINY.values()])
    return {key: torch.nn.Parameter(part.view_as(TINY[key])) for key, part in zip(TINY, flat, strict=True)}


@pytest.mark.parametrize(
    "content",
    [
        views_of_one_storage,
        lambda: {f"module._orig_mod.{key}": value for key, value in TINY.items()},
        lambda: {"state_dict": {f"model.{key}": value for key, value in TINY.items()}, "epoch": 3},
        lambda: {"model": {key: 0 * value for key, value in TINY.items()}, "ema": TINY},
    ],
    ids=["views", "prefixed", "wrapped", "ema-preferred"],
)
def test_wrapped_copies(content):
    assert denoising_error(saved("vp.pt", content())) < 1e-4


def test_other_encodings():
    save_file(TINY, "vp.safetensors")
    assert denoising_error("vp.safetensors") < 1e-4
    assert denoising_error(saved("old_vp.pt", _use_new_zipfile_serialization=False)) < 1e-4
    assert denoising_error(saved("half_vp.pt", {key: value.half() for key, value in TINY.items()})) < 3e-3
    assert denoising_error(saved("e2h_ema_0.9999_420000_adapted.pt", weights_of("tiny-adapted"))) < 1e-4


def test_i2sb_uses_its_ema_weights_and_leaves_its_options_shut():
    average = weights_of("tiny-i2sb")
    net = {f"diffusion_model.{key}": 0 * value for key, value in average.items()}
    content = {"net": net, "ema": {"shadow_params": list(average.values())}, "optimizer": {"param_groups": []}}
    path = saved("sr4x-pool/latest.pt", content)
    saved("sr4x-pool/options.pkl", Trap())
    assert denoising_error(path, "i2sb", "tiny-i2sb", 400 / 999) < 1e-4
    assert not Path("sprung").exists()
    assert "beta_max" in refuse(f"sdb-sample --ckpt {saved('mine/latest.pt', content)}")


def test_ecsi_folder_names_give_its_bridge_scalings_and_boot_noise():
    path = saved("e2h64_200d_linear0.125_smooth0.5/ema_0.999_1000.pt")
    assert denoising_error(path, "linear-boot") < 1e-4
    assert ddbm_compat.load(path).make_plan().boot_noise == 0.5


@pytest.mark.parametrize(
    ("name", "bridge", "scalings", "origin"),
    [
        ("ddbm_vp.pt", "vp", "ddbm", "file name"),
        ("DDBM-VE (1).pt", "ve", "ddbm", "file name"),
        ("e2h64_192d_ve_simple/freq_ema_0.9999_10.pt", "ve", "simple", "folder name"),
        ("ve/diode_ema_0.9999_440000.pt", "vp", "ddbm", "official file name"),
    ],
)
def test_names_are_evidence(name, bridge, scalings, origin):
    settings = ddbm_compat.load(saved(name)).settings
    assert (settings.known["bridge"], settings["scalings"]) == ((bridge, origin), scalings)


@pytest.mark.parametrize("name", ["weights.pt", "save/curve.pt", "vp_vs_ve.pt", "vp/model_ve.pt", "vé/rêve.pt"])
def test_no_evidence_or_conflicting_evidence_stops(name):
    assert "--bridge" in refuse(f"sdb-sample --ckpt {saved(name)}")


def test_flags_outrank_the_settings_file_which_outranks_the_name():
    path = saved("model_vp.pt")
    Path("model_vp.sdb.json").write_text('{"bridge": "ve", "T": 20}')
    assert ddbm_compat.load(path).bridge == sdb.VE(T=20)
    assert ddbm_compat.load(path, bridge="linear").bridge == sdb.Linear()
    assert "bridge ve  <- given" in run("sdb-sample --ckpt model_vp.pt --bridge ve --nfe 1 --limit 1 --size 8")


def test_an_official_layout_gives_the_size_and_ddbms_ve_constants():
    checkpoint = Checkpoint(Path("mine_ve.pt"), TINY, OFFICIAL["diode"].architecture)
    settings = resolve(checkpoint, {})
    assert (settings.bridge, settings.size) == (sdb.VE(T=20, t_min=0.0005), (256, 256))


def test_official_names_are_fetched_from_the_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, file: str(saved(f"{repository}/{file}")))
    model = ddbm_compat.load("diode")
    assert model.path == Path("alexzhou907/DDBM/diode_ema_0.9999_440000.pt")
    assert model.make_plan("sdb", 20) == sdb.make_plan("sdb", sdb.VP(), 20, rho=0.8, t_min=2e-4)
    assert "takes normals" in refuse("sdb-sample --ckpt diode")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_settings_file_reads_the_same_however_it_is_saved(encoding):
    Path("w.sdb.json").write_bytes('{\r\n\t"format": 1,\r\n\t"cov": 0.125, "bridge": "vp"\r\n}\r\n'.encode(encoding))
    assert denoising_error(saved("w.pt"), "vp-cov") < 1e-4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"bridge": "vp",}', "line 1"),
        ('{"bridge": "vp", "bridge": "ve"}', "twice"),
        ('{"brige": "vp"}', "unknown setting 'brige'"),
        ('{"bridge": "vp", "cov": "0,125"}', "must be a number"),
        ('{"bridge": "vp", "gamma_max": 1}', "not a constant of the vp bridge"),
        ('{"format": 9}', "format 9"),
    ],
)
def test_a_bad_settings_file_is_refused(text, cause):
    Path("w.sdb.json").write_text(text)
    assert cause in refuse(f"sdb-sample --ckpt {saved('w.pt')}")


def test_open_settings_stop_and_point_to_inspect():
    flat, grey = saved("flat_vp.pt", weights_of("tiny-adapted")), saved("grey_vp.pt", weights_of("gray-wide"))
    for line, setting in (
        (flat, "attention_order"),
        (grey, "head_width"),
        (f"{grey} --set head_width=32", "pixel_range"),
    ):
        message = refuse(f"sdb-sample --ckpt {line}")
        assert setting in message and "sdb-bench inspect" in message


def test_class_conditional_inpainting():
    path = saved("imagenet256_inpaint_ema_0.9999_400000.pt", weights_of("tiny-labels"))
    save("in/a.png", sketch())
    save("masks/a.png", 255 - sketch())
    Path("labels.json").write_text(json.dumps({"a.png": 7}))
    line = f"sdb-sample --ckpt {path} --input in --masks masks --size 16 --sampler dbim --nfe 3"
    assert "--labels" in refuse(line)
    assert "from 0 to 9" in refuse(f"{line} --labels 10")
    outputs = []
    for labels in ("7", "labels.json", "2"):
        run(f"{line} --labels {labels} --out out_{labels}")
        outputs.append(pixels_of(f"out_{labels}/a.png").tolist())
    assert outputs[0] == outputs[1] != outputs[2]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pickle_that_would_run_code_is_refused_unrun():
    assert "would run code" in refuse(f"sdb-sample --ckpt {saved('vp.pt', TINY | {'extra': Trap()})}")
    assert not Path("sprung").exists()


def test_an_optimiser_file_points_to_the_weights():
    saved("vp/ema_0.9999_010000.pt")
    message = refuse(f"sdb-sample --ckpt {saved('vp/opt_010000.pt', {'state': {}, 'param_groups': []})}")
    assert "optimiser file" in message and "ema_0.9999_010000.pt" in message


@pytest.mark.parametrize(
    "key", ["out.2.weight", "middle_block.1.qkv.bias", "input_blocks.3.1.qkv.weight", "time_embed.0.weight"]
)
def test_a_deleted_key_is_named(key):
    assert key in refuse(f"sdb-sample --ckpt {saved('vp.pt', {k: v for k, v in TINY.items() if k != key})}")


def test_damaged_and_foreign_files():
    whole = saved("vp.pt").read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"<html>Not found</html>"):
        Path("broken_vp.pt").write_bytes(content)
        assert "truncated, damaged" in refuse("sdb-sample --ckpt broken_vp.pt")
    assert "ADM U-Net" in refuse(f"sdb-sample --ckpt {saved('other_vp.pt', torch.nn.Linear(2, 2).state_dict())}")


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_weights_that_are_not_finite_give_an_error_and_no_picture(precision):
    path = saved("vp.pt", TINY | {"input_blocks.0.0.bias": torch.full((64,), torch.nan)})
    assert "not finite" in refuse(f"sdb-sample --ckpt {path} --size 8 --limit 1 --precision {precision} --out out")
    assert not list(Path("out").glob("*.png"))


@pytest.mark.parametrize("name", ["vp.pt", "vp.safetensors"])
def test_a_model_outlives_its_file_being_rewritten_in_place(name):
    (save_file if name.endswith("safetensors") else torch.save)(TINY, name)
    content = Path(name).read_bytes()
    model = ddbm_compat.load(name, precision="fp32")
    with Path(name).open("r+b") as file:
        file.write(bytes(len(content)))
    x, source = inputs_of("tiny")
    assert error(model(x, 0.4, source)[0], OUTPUTS["denoiser/vp"][1]) < 1e-4
    assert model.record()["weights_sha256"] == hashlib.sha256(content).hexdigest()


def test_a_file_that_changes_while_it_is_read_is_refused(monkeypatch):
    load = torch.load

    def load_then_append(path, *arguments, **options):
        content = load(path, *arguments, **options)
        with path.open("ab") as file:
            file.write(b"more")
        return content

    monkeypatch.setattr(torch, "load", load_then_append)
    assert "changed while it was being read" in refuse(f"sdb-sample --ckpt {saved('vp.pt')}")
