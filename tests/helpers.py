"""Small inputs, and ways to run the commands."""

import shlex
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from sdb_benchmarks.cli import main as bench_main
from sdb_sampler.cli import main as sample_main
from sdb_sampler.images.sketches import draw_pair


def _invoke(line):
    program, *arguments = shlex.split(line)
    main = {"sdb-sample": sample_main, "sdb-bench": bench_main}[program]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def run(line):
    """The output of a command that must succeed."""
    result = _invoke(line)
    assert result.exit_code == 0, result.output
    return result.stdout


def refuse(line):
    """The one line of a command that must fail."""
    result = _invoke(line)
    assert result.exit_code != 0, result.output
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return Path(path)


def pixels_of(path):
    with Image.open(path) as image:
        return np.array(image)


def sketch(index=0, size=(16, 16)):
    return draw_pair(7, index, size)[0]


def bag(index=0, size=(16, 16)):
    return draw_pair(7, index, size)[1]


def write_pairs(folder, count, size=16):
    for index in range(count):
        save(Path(folder, f"{index}_AB.png"), np.hstack(draw_pair(7, index, (size, size))))
    return Path(folder)


def identity(x, t, source):
    return source
