"""How references and other programs' samples are read."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from tests.helpers import bag, refuse, run, save, sketch, write_pairs

QUICK = "sdb-bench sweep --size 16 --sampler dbim --nfe 2 --precision fp32"
SCORE = "sdb-bench score --features random"


def scores(arguments):
    return json.loads(run(f"{SCORE} --json {arguments}"))


def score_of(line):
    run(f"{line} --out run")
    return bench.Results.load("run").rows[0]["score"]


def write_bags(folder, name="{}", indices=range(3), size=(16, 16)):
    for index in indices:
        save(f"{folder}/{name.format(index)}.png", bag(index, size))


@pytest.mark.parametrize(
    ("name", "layout"), [("{}_AB", "paired-reversed"), ("{}", "paired"), ("{}", "paired-reversed")]
)
def test_a_reference_like_the_data_takes_its_layout_and_any_other_keeps_its_own(name, layout):
    for index in range(3):
        sides = [sketch(index), bag(index)]
        save(f"pairs/{name.format(index)}.png", np.hstack(sides if layout == "paired" else sides[::-1]))
    write_bags("photos")
    line = f"{QUICK} --data pairs --layout {layout}"
    assert score_of(line) == score_of(f"{line} --reference pairs") == score_of(f"{line} --reference photos")


def test_a_reference_that_could_be_read_two_ways_names_its_own_flag():
    write_pairs("pairs", 3)
    write_bags("wide", size=(32, 16))
    assert "--reference-layout" in refuse(f"{QUICK} --data pairs --reference wide")
    text = run(f"{QUICK} --data pairs --reference wide --reference-layout single")
    assert "Reference: 3 from wide, layout single; at 16x16, 3 resized from 32x16" in text
    write_bags("sources")
    assert "3 targets from pairs, layout paired" in run(f"{QUICK} --data sources --layout single --reference pairs")


def test_pictures_side_by_side_are_not_squashed_unasked():
    write_bags("samples", size=(24, 16))
    for index in range(3):
        save(f"pairs/{index}.png", np.hstack([sketch(index, (24, 16)), bag(index, (24, 16))]))
    assert "--layout" in refuse(f"{SCORE} --samples samples --reference pairs")
    assert scores("--samples samples --reference pairs --layout paired --metrics mse")["mse"] == 0
    assert "side by side" in refuse(f"{SCORE} --samples pairs --reference samples")


def test_a_results_folder_of_several_kinds_needs_a_pattern():
    write_bags("truth")
    write_bags("results", "{}_fake_B")
    write_bags("results", "{}_real_A", size=(16, 16))
    assert "'results/*_fake_B.*'" in refuse(f"{SCORE} --samples results --reference truth")
    assert scores("--samples 'results/*_fake_B.*' --reference truth --metrics mse")["mse"] == 0
    assert "names and counts do not match" in run(f"{SCORE} --samples 'results/**/*' --reference truth")


def test_native_sizes_pair_up():
    write_bags("s", indices=[0], size=(24, 16))
    write_bags("s", indices=[1], size=(16, 24))
    assert scores("--samples s --reference s --metrics mse --size native")["mse"] == 0


def test_a_fourth_band_in_the_reference_is_data_in_the_samples_too():
    Path("truth").mkdir()
    for index in range(2):
        pixels = np.dstack([bag(index), np.full((16, 16), 255 - 100 * index, np.uint8)])
        tifffile.imwrite(f"truth/{index}.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
        save(f"samples/{index}.png", pixels)
    assert scores("--samples samples --reference truth --metrics mse")["mse"] == 0


def test_archives_as_other_programs_write_them():
    pixels = np.array([bag(index) for index in range(3)])
    write_bags("truth")
    np.savez_compressed("one.npz", samples=pixels, labels=np.arange(3))
    assert scores("--samples one.npz --reference truth")["score"] < 0.005
    np.savez("two.npz", real=pixels, fake=pixels)
    assert "real, fake" in refuse(f"{SCORE} --samples two.npz --reference truth")
    np.savez("shuffled.npz", pixels[::-1], names=["2", "1", "0"])
    assert scores("--samples truth --reference shuffled.npz --metrics mse")["mse"] == 0


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_a_damaged_archive_is_named(write, share):
    write_bags("truth")
    write("s.npz", np.array([bag(index, (64, 64)) for index in range(4)]))
    content = bytearray(Path("s.npz").read_bytes())
    start = int(share * len(content))
    content[start : start + 20] = range(20)
    Path("s.npz").write_bytes(content)
    assert "cannot read s.npz" in refuse(f"{SCORE} --samples s.npz --reference truth")


def test_each_file_is_decoded_once(monkeypatch):
    reads, read = Counter(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.update([path]) or read(path))
    write_pairs("pairs", 16, 8)
    write_bags("samples", indices=range(16))
    write_bags("photos", indices=range(16))
    mask = save("masks/all.png", sketch())
    lines = [
        f"{SCORE} --samples samples --reference pairs --metrics mse,kid",
        f"{QUICK} --data pairs --layout paired --reference photos --outside other=samples --masks {mask}",
        "sdb-bench tune --data pairs --size 8 --nfe 2 --minutes 1e-9",
    ]
    for line in lines:
        reads.clear()
        run(line)
        assert {count for path, count in reads.items() if path.parts[0] in ("pairs", "samples", "photos", "masks")} == {
            1
        }


def test_tensors_score_and_sweep_as_their_files_do():
    model = ddbm_compat.load(precision="fp32")
    form = sdb.ImageFormat(size=(16, 16))
    sources, targets = (form.to_tensor(np.array([draw(i) for i in range(4)])) for draw in (sketch, bag))
    scorer = bench.Scorer(bench.load_extractor("random"), ["mse"])
    cells = bench.make_grid(model, ["dbim"], [2])
    from_files = bench.Sweep(model, write_pairs("pairs", 4), cells).run(scorer, "a", form=form)
    assert bench.Sweep(model, (sources, targets), cells).run(scorer, "b", form=form).rows == from_files.rows
    found = bench.score(sdb.sample(cells[0].plan, model, sources), targets, scorer)
    assert (found["score"], found["mse"]) == pytest.approx(
        (from_files.rows[0]["score"], from_files.rows[0]["mse"]), rel=1e-4
    )

    fine = bench.Sweep(model, (0.999 * sources, 0.999 * targets), cells).run(scorer, "c", form=form)
    assert fine.rows[0]["score"] > 0
    with pytest.raises(sdb.InputError, match="value_range"):
        bench.score((targets + 1) / 2, targets, scorer)
    with pytest.raises(sdb.InputError, match="outside the range"):
        bench.Sweep(model, (255 * sources, targets), cells)
