"""Times `sdb-sample` itself, from files to files."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ddbm_compat.unet.seeded import seeded_weights
from sdb_sampler.errors import require
from sdb_sampler.images.sketches import draw_pair

from .networks import timed_network

_DISTINCT_PAIRS = 100


def time_command(name: str, count: int, nfe: int, options: Sequence[str]) -> tuple[float, float]:
    """Seconds for `count` pairs in JPEG files as large as pix2pix's, and then for a run on one of them."""
    architecture, size = timed_network(name)
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "seeded_vp.pt")
        data = Path(scratch, "data")
        torch.save(seeded_weights(architecture), weights)
        data.mkdir()
        pairs = [Image.fromarray(np.hstack(draw_pair(0, index, (256, 256)))) for index in range(_DISTINCT_PAIRS)]
        for index in range(count):
            pairs[index % _DISTINCT_PAIRS].save(data / f"{index}_AB.jpg")

        def seconds(source: Path, out: str) -> float:
            given = {"--ckpt": weights, "--input": source, "--out": Path(scratch, out), "--size": size, "--nfe": nfe}
            arguments = [str(word) for pair in given.items() for word in pair]
            start = time.perf_counter()
            run = subprocess.run(
                [sys.executable, "-m", "sdb_sampler", *arguments, *options], capture_output=True, text=True
            )
            require(run.returncode == 0, f"sdb-sample failed: {run.stderr.strip().rpartition(chr(10))[2]}")
            return time.perf_counter() - start

        return seconds(data, "all"), seconds(data / "0_AB.jpg", "one")
