"""Large folders are decoded in worker processes."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sdb_sampler as sdb
from sdb_sampler.images import folders
from sdb_sampler.runtime import workers
from tests.helpers import identity, save, write_pairs

UNGUARDED_SCRIPT = """
import time
from sdb_sampler.runtime.workers import worker_map
print("started", flush=True)
def imported(_):
    import sys, sdb_sampler.images.entries
    return "torch" in sys.modules
for answer in worker_map(imported, [0], "testing"):
    print(answer, flush=True)
    time.sleep(600)
"""


@pytest.fixture
def always_in_workers(monkeypatch):
    monkeypatch.setattr(folders, "_LEAST_FOR_WORKERS", 1)
    monkeypatch.setattr(folders, "_MOST_FILES_A_JOB", 2)
    monkeypatch.setattr(workers.loky, "cpu_count", lambda: 2)


def sampled(out):
    mask = save("mask.png", np.triu(np.ones((12, 12), np.uint8)))
    model = sdb.as_model(lambda x, t, source: (x + source) / 2, sdb.VP(), size=8)
    paths = sdb.sample_to_folder(model.make_plan("dbim", 3), model, sdb.find_images("pairs", masks=mask), out)
    return [path.read_bytes() for path in [*paths, Path(out, "_report/contact_sheet.png")]]


def test_workers_give_the_files_that_threads_give(request, monkeypatch):
    write_pairs("pairs", 21)
    in_threads = sampled("threads")
    request.getfixturevalue("always_in_workers")
    monkeypatch.setattr(folders.Folder, "read", None)
    assert sampled("workers") == in_threads
    assert not multiprocessing.active_children()


def test_a_bad_file_is_named(always_in_workers):
    write_pairs("pairs", 9)
    Path("pairs/6_AB.png").write_bytes(Path("pairs/6_AB.png").read_bytes()[:100])
    model = sdb.as_model(identity, sdb.VP(), size=8)
    with pytest.raises(sdb.InputError, match=r"cannot read pairs.6_AB\.png"):
        sdb.sample_to_folder(model.make_plan("dbim", 2), model, sdb.find_images("pairs"), "out")
    assert not Path("out").exists()
    assert not multiprocessing.active_children()


def test_a_worker_that_dies_is_an_input_error(always_in_workers):
    with pytest.raises(sdb.InputError, match="a process died while reading photos"):
        list(workers.worker_map(os._exit, [1], "reading photos"))


def test_workers_skip_the_users_script_and_pytorch_and_end_with_a_killed_parent():
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "script.py"], **pipes) as process:
        lines = [process.stdout.readline().strip() for _ in range(2)]
        process.kill()
        rest, _ = process.communicate(timeout=60)  # The workers share the pipe, so this waits for them too.
    assert (lines, rest) == (["started", "False"], "")
