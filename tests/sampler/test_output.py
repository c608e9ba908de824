"""Output folders hold one run's samples, and a stopped run goes on."""

import errno
import fcntl
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import sdb_benchmarks as bench
import sdb_sampler as sdb
from sdb_sampler.images.folders import Folder
from tests.helpers import bag, identity, pixels_of, refuse, run, save, sketch, write_pairs

QUICK = "sdb-sample --size 8 --nfe 3 --precision fp32"
PLAN = sdb.make_plan("dbim", sdb.VP(), 2)
SMALL = sdb.ImageFormat(size=(8, 8))


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def samples_in(folder):
    return sorted(name for name in contents(folder) if not name.startswith("_report"))


def fill_the_disk(patch, after):
    replace, left = Path.replace, iter(range(after))

    def until_full(self, target):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(self, target)

    patch.setattr(Path, "replace", until_full)


def test_a_refused_command_leaves_nothing_and_hides_nothing():
    save("data/more/sketch_0000.png", bag())
    before = contents("data")
    assert "--overwrite" in refuse(f"{QUICK} --out data/more")
    assert contents("data") == before
    assert not Path("data/more/_report").exists()
    Path("data/more/_report").mkdir()
    Path("data/more/_report/.lock").touch()
    assert sdb.find_images("data").names == ["more/sketch_0000"]


def test_overwrite_removes_what_runs_wrote_and_nothing_else():
    run(f"{QUICK} --limit 3 --samples 2 --npz --out out")
    save("out/mine.png", bag())
    save("out/sample_2/sketch_0001.png", bag())
    assert "--overwrite" in refuse(f"{QUICK} --limit 1 --out out")
    run(f"{QUICK} --limit 1 --out out --overwrite")
    assert samples_in("out") == ["mine.png", "sample_2/sketch_0001.png", "sketch_0000.png"]
    assert not Path("out/sample_1").exists()
    assert not Path("out/_report/samples.npz").exists()


def test_overwrite_keeps_its_own_plan_and_inputs(monkeypatch):
    run(f"{QUICK} --limit 2 --samples 2 --out out")
    before = contents("out")
    assert "their own inputs" in refuse(f"{QUICK} --input out/sample_1 --out out --overwrite")
    assert contents("out") == before
    fill_the_disk(monkeypatch, 0)
    assert "No space" in refuse("sdb-sample --plan out/_report/plan.json --seed 1 --limit 1 --out out --overwrite")
    assert Path("out/_report/plan.json").read_bytes() == before["_report/plan.json"]


@pytest.mark.parametrize("out", ["--out out", "--out out --overwrite", ""])
def test_a_full_disk_loses_nothing(out, monkeypatch):
    line = f"{QUICK} --limit 40 --samples 2 --npz --batch-size 16"
    folder = Path("out" if out else "samples")
    with monkeypatch.context() as patch:
        fill_the_disk(patch, 25)
        assert "No space" in refuse(f"{line} {out}")
    finished = {path: path.stat().st_ino for path in folder.rglob("*.png")}
    assert "(25 were finished already)" in run(f"{line} {out}")
    assert all(path.stat().st_ino == inode for path, inode in finished.items())
    run(f"{line} --out whole")
    assert contents(folder) == contents("whole")


def test_a_killed_command_finishes_the_rest():
    line = ["--size", "8", "--nfe", "10", "--limit", "200", "--batch-size", "8", "--precision", "fp32", "--out"]
    process = subprocess.Popen([sys.executable, "-m", "sdb_sampler", *line, "out"], stdout=subprocess.DEVNULL)
    while process.poll() is None and len(list(Path("out").glob("[!.]*.png"))) < 10:
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "finished already" in run(f"sdb-sample {' '.join(line)} out")
    run(f"sdb-sample {' '.join(line)} whole")
    assert contents("out") == contents("whole")


def test_a_longer_run_adds_to_a_shorter_and_mends_an_emptied_file():
    run(f"{QUICK} --limit 2 --npz --out out")
    Path("out/sketch_0001.png").write_bytes(b"")
    assert "(1 were finished already)" in run(f"{QUICK} --limit 4 --out out")
    assert pixels_of("out/sketch_0001.png").shape == (8, 8, 3)
    assert not Path("out/_report/samples.npz").exists()


def test_a_changed_input_or_model_is_not_taken_for_finished():
    save("in/a.png", bag())
    sdb.sample_to_folder(PLAN, identity, "in", "out")
    with pytest.raises(sdb.InputError, match="--overwrite"):
        sdb.sample_to_folder(PLAN, lambda x, t, source: 0.999 * source, "in", "out")
    save("in/a.png", bag(1))
    with pytest.raises(sdb.InputError, match="--overwrite"):
        sdb.sample_to_folder(PLAN, identity, "in", "out")


@pytest.mark.parametrize("out", ["data", "data/made"])
def test_a_run_does_not_read_its_own_output(out):
    for index in range(3):
        save(f"data/{index}_AB.jpg", np.hstack([sketch(index), bag(index)]))
    sweep = f"sdb-bench sweep --data data --size 8 --sampler dbim --nfe 2,3 --save-samples --out {out}"
    for line in (f"{QUICK} --input data --out {out}", sweep) * 2:
        assert "3 from data, layout paired" in run(line)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_blocks_nothing(code, monkeypatch):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    for left_by_a_killed_run in ("out/_report/.lock", "run/cache/.lock"):
        Path(left_by_a_killed_run).parent.mkdir(parents=True)
        Path(left_by_a_killed_run).touch()
    assert "Wrote 1 samples" in run(f"{QUICK} --limit 1 --out out")
    assert "FD-random" in run("sdb-bench sweep --size 8 --limit 2 --sampler dbim --nfe 2 --out run")


def test_memory_does_not_grow_with_the_samples():
    import tracemalloc

    def peak(samples):
        tracemalloc.start()
        form = sdb.ImageFormat(size=(256, 256))
        sdb.sample_to_folder(PLAN, identity, sdb.Sketches(2), f"out{samples}", form=form, samples=samples)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(60) - peak(10) < 0.4 * 50 * 2 * 256 * 256 * 3


def test_runs_that_finished_before_memory_ran_out_are_not_repeated():
    calls = []

    def tight(x, t, source):
        calls.append(len(x))
        if len(calls) > 4 and len(x) > 2:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return 0.5 * x

    options = {"form": SMALL, "samples": 3, "batch_size": 5}
    files = sdb.sample_to_folder(PLAN, tight, sdb.Sketches(7), "tight", **options)
    roomy = sdb.sample_to_folder(PLAN, lambda x, t, source: 0.5 * x, sdb.Sketches(7), "roomy", **options)
    assert 5 in calls and calls[-1] <= 2
    assert [file.read_bytes() for file in files] == [file.read_bytes() for file in roomy]


def test_one_rank_of_a_users_own_job_waits_for_no_other(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *_, **__: pytest.fail("it joined a group"))
    model = sdb.as_model(identity, sdb.VP(), size=8)
    assert all(file.exists() for file in sdb.sample_to_folder(PLAN, model, sdb.Sketches(40), "out"))
    sweep = bench.Sweep(model, sdb.Sketches(40), bench.make_grid(model, [PLAN]))
    assert sweep.run(bench.Scorer(bench.load_extractor("random")), "run").about["samples"] == 40


@pytest.fixture
def many(monkeypatch):
    """80 files, of which only the first chunk is read before sampling starts."""
    monkeypatch.setattr("sdb_sampler.pipeline.dataset._CHECKED_FIRST", 4)
    write_pairs("many", 80, 8)
    bridge = sdb.make_bridge("vp")
    return sdb.make_plan("sdb", bridge, 3), bridge


def test_sampling_starts_before_the_last_file_is_read_and_a_late_fault_loses_nothing(many, monkeypatch):
    plan, bridge = many
    sampled = threading.Event()
    read = Folder.read

    def held_back(self, index, form):
        if index == 70:
            assert sampled.wait(60), "sampling waited for every file"
        return read(self, index, form)

    def denoise(x, t, source):
        if list(Path("out").glob("*.png")):
            sampled.set()
        elif len(x) > 1 and next(calls) >= 3:
            sampled.wait(0.5)
        return source

    calls = itertools.count()
    model = sdb.as_model(denoise, bridge)
    expected = [path.read_bytes() for path in sdb.sample_to_folder(plan, identity, "many", "whole")]
    good = Path("many/70_AB.png").read_bytes()
    Path("many/70_AB.png").write_bytes(good[:60])
    monkeypatch.setattr(Folder, "read", held_back)
    with pytest.raises(sdb.InputError, match="70_AB"):
        sdb.sample_to_folder(plan, model, "many", "out")
    kept = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.png")}
    assert kept
    Path("many/70_AB.png").write_bytes(good)
    assert [path.read_bytes() for path in sdb.sample_to_folder(plan, model, "many", "out")] == expected
    assert all(path.stat().st_mtime_ns == then for path, then in kept.items())


def test_a_late_sample_never_replaces_a_file_and_overwriting_waits_for_every_input(many):
    plan, _ = many
    precious = save("out/79_AB.png", bag())
    content = precious.read_bytes()
    with pytest.raises(sdb.InputError, match="already holds 79_AB"):
        sdb.sample_to_folder(plan, identity, "many", "out")
    first = save("out/0_AB.png", bag())
    Path("many/78_AB.png").write_bytes(b"")
    with pytest.raises(sdb.InputError, match="78_AB"):
        sdb.sample_to_folder(plan, identity, "many", "out", overwrite=True)
    assert precious.read_bytes() == first.read_bytes() == content
