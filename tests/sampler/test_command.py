"""`sdb-sample`, on the bundled demo."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import ddbm_compat
import sdb_sampler as sdb
from tests.helpers import bag, pixels_of, refuse, run, save, sketch, write_pairs


def images_in(folder):
    return np.array([pixels_of(path) for path in sorted(Path(folder).glob("*.png"))], dtype=int)


def test_no_arguments_colours_the_built_in_sketches():
    assert "built-in sketches" in run("sdb-sample")
    run("sdb-sample --seed 1")
    first, second = images_in("samples"), images_in("samples-2")
    targets = np.array([sdb.Sketches(12).read(i, sdb.ImageFormat(size=(32, 32))).target for i in range(12)])
    paper, cloth = targets.min(3) > 250, targets.min(3) < 150
    assert first[paper].mean() > 245
    assert first[cloth].mean() < 170
    assert np.abs(first - second)[cloth].mean() > 15
    record = json.loads(Path("samples/_report/settings.json").read_text())
    assert (record["sampler"], record["options"]["eta"], record["nfe_used"]) == ("sdb", 0.3, 10)
    assert Path("samples/_report/contact_sheet.png").exists()


@pytest.mark.parametrize(("precision", "levels"), [("fp32", 1), ("auto", 3)])
def test_batch_size_changes_nothing_beyond_rounding(precision, levels):
    write_pairs("in", 5, 32)
    for size in (1, 2, 4, 5):
        run(f"sdb-sample --input in --out out{size} --batch-size {size} --nfe 4 --precision {precision}")
        assert len(images_in(f"out{size}")) == 5
        assert np.abs(images_in(f"out{size}") - images_in("out1")).max() <= levels


def test_the_same_command_twice_gives_the_same_bytes():
    for out in "ab":
        run(f"sdb-sample --limit 3 --nfe 3 --npz --trajectory --out {out}")
    files = [path.relative_to("a") for path in Path("a").rglob("*.*") if path.name != ".lock"]
    assert len(files) == 8
    assert all(Path("a", file).read_bytes() == Path("b", file).read_bytes() for file in files)


def test_the_command_and_the_api_agree_and_a_saved_plan_repeats_them():
    save("in.png", sketch(size=(32, 32)))
    run("sdb-sample --input in.png --sampler dbim --order 2 --nfe 4 --seed 3 --out first")
    run("sdb-sample --input in.png --plan first/_report/plan.json --seed 3 --out again")
    model = ddbm_compat.load()
    source = torch.tensor(sketch(size=(32, 32))).permute(2, 0, 1)[None] / 127.5 - 1
    direct = sdb.sample(sdb.make_plan("dbim", model.bridge, 4, order=2), model, source, seed=3)
    assert np.array_equal(images_in("first"), model.image_format.to_pixels(direct))
    assert np.array_equal(images_in("first"), images_in("again"))


def test_native_sizes_come_back_in_their_own_shape():
    sizes = {"a": (21, 13), "b": (1, 3), "c": (16, 16)}
    for name, size in sizes.items():
        save(f"in/{name}.png", sketch(size=size))
    run("sdb-sample --input in --size native --nfe 2 --out out")
    assert {name: pixels_of(f"out/{name}.png").shape[1::-1] for name in sizes} == sizes
    assert "needs one size" in refuse("sdb-sample --input in --size native --npz --out other")


def test_a_mask_keeps_what_lies_outside_it():
    mask = np.zeros((32, 32), np.uint8)
    mask[8:24, 8:24] = 1
    save("mask.png", mask)
    save("in.png", picture := bag(size=(32, 32)))
    run("sdb-sample --input in.png --masks mask.png --nfe 3 --out out")
    changed = (pixels_of("out/in.png") != picture).any(2)
    assert not changed[mask == 0].any()
    assert changed[mask == 1].mean() > 0.9


def test_results_are_not_overwritten_unasked():
    run("sdb-sample --limit 1 --nfe 3 --out out")
    before = images_in("out")
    assert "--overwrite" in refuse("sdb-sample --limit 1 --nfe 3 --out out --seed 1")
    assert np.array_equal(images_in("out"), before)
    run("sdb-sample --limit 1 --nfe 3 --out out --seed 1 --overwrite")
    assert not np.array_equal(images_in("out"), before)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ckpt nowhere.pt", "nowhere.pt: it does not exist"),
        ("--ckpt models/nowhere.pt", "does not exist"),
        ("--ckpt e2h", "cannot fetch e2h_ema_0.9999_420000.pt"),
        ("--input empty", "holds no images"),
        ("--input nowhere", "does not exist"),
        ("--input text.png", "cannot read text.png"),
        ("--nfe 0", "NFE must be"),
        ("--nfe many", "--nfe"),
        ("--eta 2", "eta must be"),
        ("--sampler ddbm --eta 0.3", "does not use eta"),
        ("--size 0", "working size"),
        ("--size 99999", "working size"),
        ("--limit 2000000", "from 1 to 1,000,000"),
        ("--set beta_d=1e6", "overflows"),
        ("--samples 0", "samples must be"),
        ("--device cuda:99", "not available"),
        ("--device cpu --precision fp8", "needs Triton and a CUDA GPU"),
        ("--set colour=red", "unknown setting 'colour'"),
        ("--input a.png --labels 3", "takes no class labels"),
        ("--input a.png --value-range 0 100", "8-bit"),
        ("--plan ve.json", "the plan is for the bridge ve"),
        ("--plan ve.json --nfe 3", "--plan fixes"),
        ("--out text.png", "text.png"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    Path("empty").mkdir()
    Path("text.png").write_text("not a picture")
    save("a.png", sketch())
    sdb.make_plan("sdb", sdb.VE()).save("ve.json")
    assert cause in refuse(f"sdb-sample {arguments}")
    assert not Path("samples").exists()


@pytest.mark.parametrize("module", ["sdb_sampler", "sdb_benchmarks"])
def test_help_imports_nothing_heavy(module):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", module, "--help"], capture_output=True, text=True
    )
    assert "Usage: sdb-" in result.stdout
    assert not re.search(r"\| +(torch|numpy|pandas)$", result.stderr, re.MULTILINE)
