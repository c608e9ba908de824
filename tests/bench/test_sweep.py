import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from ddbm_compat.official import DEMO
from sdb_benchmarks.metrics.features import Inception
from sdb_benchmarks.sweeps.published import compare
from sdb_sampler.runtime.locks import exclusive
from tests.helpers import bag, pixels_of, refuse, run, save, sketch, write_pairs

SMALL = "sdb-bench sweep --size 8 --limit 6 --sampler dbim,sdb --eta 0.3"


def table(folder):
    return Path(folder, "results.csv").read_text()


def test_the_default_grid_is_table_2():
    text = run("sdb-bench sweep --size 8 --limit 3")
    results, wide = pd.read_csv("runs/demo/results.csv"), pd.read_csv("runs/demo/table2.csv")
    assert len(results) == 21
    assert {"sampler", "eta", "nfe", "nfe_used", "score", "features", "samples"} <= set(results)
    assert wide.sampler.tolist() == ["ddbm", "dbim"] + ["sdb"] * 5
    assert wide.eta.tolist()[2:] == [0, 0.3, 0.5, 0.8, 1]
    assert wide[["NFE 5", "NFE 10", "NFE 20"]].to_numpy().flatten().tolist() == results.score.tolist()
    assert results.nfe_used.tolist()[:3] == [5, 8, 20]
    assert "FD-random" in text and "This is not FID" in text and "(8 calls)" in text
    reports = {"table2.md", "table2.tex", "score_vs_nfe.png", "score_vs_eta.png", "contact_sheet.png"}
    assert reports <= {path.name for path in Path("runs/demo").iterdir()}


def test_any_option_is_an_axis():
    model = ddbm_compat.load()
    cells = bench.make_grid(model, ["dbim", "sdb", "ddbm:churn=0"], [6], order=[1, 3], eta=[0.5], quiet_steps=[1, 2])
    assert [(cell.sampler, cell.options) for cell in cells] == [
        ("dbim", {"order": 1}),
        ("dbim", {"order": 3}),
        ("sdb", {"eta": 0.5, "quiet_steps": 1}),
        ("sdb", {"eta": 0.5, "quiet_steps": 2}),
        ("ddbm", {"churn": 0}),
    ]
    assert [cell.plan.options["eta"] for cell in bench.make_grid(model, ["dbim"], [6], eta=[0, 1])] == [0, 1]


def test_a_score_is_that_of_the_saved_files_and_of_sdb_sample():
    write_pairs("pairs", 5)
    run("sdb-bench sweep --data pairs --size 16 --sampler dbim --nfe 3 --metrics mse,kid --save-samples --out run")
    run("sdb-sample --input pairs --size 16 --sampler dbim --nfe 3 --out alone")
    (row,), (saved,) = bench.Results.load("run").rows, Path("run/samples").iterdir()
    assert all(np.array_equal(pixels_of(path), pixels_of(Path("alone", path.name))) for path in saved.iterdir())
    for samples in (saved, "alone"):
        line = f"sdb-bench score --samples {samples} --reference pairs --features random --metrics mse,kid --json"
        scores = json.loads(run(line))
        for name in ("score", "mse", "kid", "kid_paired"):
            assert scores[name] == pytest.approx(row[name], rel=1e-4)


def test_a_reference_archive_stands_in_for_targets():
    write_pairs("pairs", 5)
    for index in range(5):
        save(f"sources/{index}.png", sketch(index))
    np.savez("reference.npz", np.array([bag(index) for index in (4, 2, 0, 1, 3)]))
    line = "sdb-bench sweep --size 16 --sampler dbim --nfe 3"
    assert "no targets" in refuse(f"{line} --data sources")
    run(f"{line} --data pairs --out a")
    run(f"{line} --data sources --reference reference.npz --out b")
    assert bench.Results.load("b").rows[0]["score"] == pytest.approx(bench.Results.load("a").rows[0]["score"], rel=1e-4)


def test_seeds_give_a_mean_and_a_spread_and_afd_sees_collapse():
    line = "sdb-bench sweep --size 8 --limit 4 --sampler sdb --eta 0,1 --nfe 4"
    run(f"{line} --seeds 0,1 --metrics afd --afd-samples 2 --out both")
    each = [run(f"{line} --seed {s} --out {s}") and bench.Results.load(str(s)).rows[1]["score"] for s in (0, 1)]
    still, noisy = bench.Results.load("both").rows
    assert (noisy["score"], noisy["score_std"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)), rel=5e-3)
    assert still["afd"] == still["score_std"] == 0 < noisy["afd"]


def test_the_dry_run_counts_the_calls_that_are_then_made(monkeypatch):
    calls, call = [], ddbm_compat.Model.__call__
    monkeypatch.setattr(ddbm_compat.Model, "__call__", lambda self, x, *a: calls.append(len(x)) or call(self, x, *a))
    line = f"{SMALL} --nfe 3,4 --limit 34 --metrics afd --afd-samples 2 --afd-sources 5"
    text = run(f"{line} --dry-run")
    assert len(calls) == 2 and not Path("runs").exists()
    calls.clear()
    run(line)
    assert f" {sum(calls):,} network calls" in text and f" {sum(calls):,} calls: about" in text
    assert "0 samples and 0 calls" in run(f"{line} --dry-run")
    before = sum(path.stat().st_size for path in Path("runs").rglob("*.npy"))
    text = run(f"{line} --seeds 0,1 --dry-run")
    calls.clear()
    run(f"{line} --seeds 0,1")
    grown = sum(path.stat().st_size for path in Path("runs").rglob("*.npy")) - before
    assert f" {sum(calls):,} calls: about" in text and f"{grown / 1e6:.1f} MB" in text


def test_a_wider_grid_reuses_cells_and_keeps_the_table_it_replaces():
    run(f"{SMALL} --nfe 3 --out run")
    narrow = table("run")
    assert "made 0 calls" in run(f"{SMALL} --nfe 3 --out run")
    assert not Path("run/earlier").exists()
    text = run(f"{SMALL} --nfe 3,4 --out run")
    assert f"made {6 * (4 + 4)} calls" in text and "earlier" in text
    assert table("run/earlier") == narrow
    run(f"{SMALL} --nfe 3,4 --out fresh")
    assert table("run") == table("fresh")


@pytest.mark.parametrize("change", ["weights", "source", "target", "--set cov=0.1", "--seed 1", "--precision bf16"])
def test_nothing_stale_is_reused(change):
    shutil.copy(DEMO, "vp.pt")
    write_pairs("pairs", 3, 8)
    line = "sdb-bench sweep --ckpt vp.pt --data pairs --features random --sampler dbim --nfe 3 --metrics mse"
    line += " --precision fp32"
    run(f"{line} --out run")
    before = table("run")
    if change == "weights":
        torch.save({key: 1.01 * value for key, value in torch.load(DEMO).items()}, "vp.pt")
    elif change in ("source", "target"):
        pair = pixels_of("pairs/1_AB.png")
        pair[:, 2 if change == "source" else 10] = 0
        save("pairs/1_AB.png", pair)
    else:
        line += f" {change}"
    run(f"{line} --out run")
    run(f"{line} --out fresh")
    assert table("run") == table("fresh") != before


def test_a_full_disk_and_a_damaged_file_lose_nothing(monkeypatch):
    line, syncs = f"{SMALL} --nfe 3 --limit 40", iter(range(6))

    def sync(_):
        if next(syncs, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        assert "No space left" in refuse(f"{line} --out run")
    assert "Reused finished work" in run(f"{line} --out run")
    run(f"{line} --out fresh")
    assert table("run") == table("fresh")
    for path in Path("run/cache").rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:-10])
    run(f"{line} --out run")
    assert table("run") == table("fresh")


def test_a_second_run_on_one_folder_is_turned_away():
    with exclusive(Path("run/cache")):
        assert "another run" in refuse(f"{SMALL} --out run")


LONG = ["sweep", "--size", "8", "--limit", "230", "--sampler", "dbim", "--nfe", "8", "--metrics", "mse"]


def start(*arguments):
    """In a process of its own, on one thread as under torchrun."""
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], env=env, stdout=subprocess.PIPE, text=True)


def finish(*arguments):
    process = start(*arguments)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return output


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = ["--master-addr", "127.0.0.1", "--master-port", port]
    return finish("torch.distributed.run", "--nproc-per-node", 2, *address, "-m", *arguments)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    finish("sdb_benchmarks", *LONG, "--out", out := tmp_path_factory.mktemp("undisturbed"))
    return table(out)


def test_kill_and_resume_gives_the_same_table(undisturbed):
    process = start("sdb_benchmarks", *LONG, "--out", "run")
    while process.poll() is None and len(list(Path("run").rglob("*.npy"))) < 8 + 3:  # The targets, and one chunk.
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert not Path("run/results.csv").exists()
    output = finish("sdb_benchmarks", *LONG, "--out", "run")
    assert "Reused finished work" in output and "made 0 calls" not in output
    assert table("run") == undisturbed


def test_two_processes_give_the_table_of_one(undisturbed):
    assert torchrun("sdb_benchmarks", *LONG, "--out", "run").count("Wrote") == 1
    assert table("run") == undisturbed


def test_two_processes_sample_each_image_once():
    line = ["sdb_sampler", "--size", 8, "--limit", 70, "--nfe", 3, "--npz", "--out"]
    finish(*line, "one")
    torchrun(*line, "two")
    assert len(list(Path("two").glob("*.png"))) == 70
    assert Path("one/_report/samples.npz").read_bytes() == Path("two/_report/samples.npz").read_bytes()


def test_runs_join_and_users_text_stays_text():
    sdb.make_plan("markov", sdb.VP(), 3).save("=SUM(A1)|x_1.json")
    run(f"{SMALL} --nfe 3 --plan '=SUM(A1)|x_1.json' --name '@$a_b$' --out first")
    run(f"{SMALL} --nfe 4 --name second --out second")
    run("sdb-bench table first second --out both")
    wide = pd.read_csv("both/table2.csv")
    assert wide.sampler.tolist() == ["dbim", "sdb", "'=SUM(A1)|x_1.json"]
    assert wide.columns[2:4].tolist() == ["'@$a_b$ NFE 3", "second NFE 4"]
    assert set(pd.read_csv("both/results.csv").task) == {"'@$a_b$", "second"}
    assert r"=SUM(A1)\|x\_1.json" in Path("both/table2.md").read_text()
    assert r"@\$a\_b\$" in Path("both/table2.tex").read_text()
    other = Path("second/results.json")
    other.write_text(other.read_text().replace("FD-random", "FID (ecsi protocol)"))
    assert "one kind of score" in refuse("sdb-bench table first second --out mixed")


def test_published_figures_stand_beside_ours_with_what_differs(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, file: shutil.copy(DEMO, file))
    write_pairs("handbags/train", 3, 8), write_pairs("handbags/val", 2, 8)
    text = run("sdb-bench sweep --ckpt e2h --data handbags --features random --sampler ddbm,dbim --nfe 10")
    assert "3 samples" in text and "[137.15*] (8 calls)" in text and "[2.46*]" in text
    assert [row["differs"] for row in bench.Results.load("runs/e2h").rows] == [
        "size count features calls",
        "size count features",
    ]

    model, images = ddbm_compat.load("e2h"), sdb.find_images("handbags/train")
    images.names = range(138_567)
    inception = Inception.__new__(Inception)
    vars(inception).update(official=True, _digest="")
    official = bench.Scorer(inception.under("ddbm"))
    cells = bench.make_grid(model, ["ddbm", "dbim:order=2", "sdb:eta=0.3"], [11]) + bench.make_grid(
        model, ["sdb:eta=0.3"], [5]
    )
    assert [compare(model, images, (64, 64), cell, official, None) for cell in cells] == [
        {"published": 137.15, "comparable": True, "differs": ""},
        {},
        {},
        {"published": 2.36, "comparable": False, "differs": "protocol"},
    ]

    both = bench.Scorer(official.extractor, ["fid_ecsi"])
    found = [compare(model, images, (64, 64), cell, both, 138_567) for cell in bench.make_grid(model)]
    assert [each["comparable"] for each in found] == [True] * 21
    assert [each.get("published_beside") for each in found] == [None] * 6 + ["fid_ecsi"] * 15


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--nfe 0", "NFE must be"),
        ("--eta 0.3,x", "--eta"),
        ("--sampler ddbm --eta 0.3", "use eta"),
        ("--sampler dbim:order=9", "order must be"),
        ("--sampler dbim:colour=9", "unknown option"),
        ("--sampler heun", "unknown sampler"),
        ("--limit 1", "at least 2 images"),
        ("--metrics is", "--features inception"),
        ("--protocol ecsi", "Inception features only"),
        ("--ckpt e2h", "--data"),
        ("--nfe " + ",".join(map(str, range(2, 400))), "the limit is 2,000"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_gets_one_line(arguments, cause):
    assert cause in refuse(f"sdb-bench sweep {arguments}")
    assert not Path("runs").exists()
