"""The notebook's calls."""

import inspect

import numpy as np
import pytest
from PIL import Image

import ddbm_compat
import sdb_benchmarks as bench
import sdb_sampler as sdb
from tests.helpers import identity, pixels_of, run, save, sketch


def test_every_kind_of_picture_gives_what_the_command_writes():
    model = ddbm_compat.load()
    pixels = sketch(size=(32, 32))
    path = save("in/a.png", pixels)
    run("sdb-sample --input in --sampler fast --nfe 3 --seed 2 --out out")
    tensor = model.image_format.to_tensor(pixels)
    for image in (path, str(path), pixels, Image.fromarray(pixels).convert("RGBA"), tensor):
        made = sdb.translate(model, image, sampler="fast", nfe=3, seed=2)
        assert isinstance(made, Image.Image)
        assert np.array_equal(made, pixels_of("out/a.png"))
    for several in ("in", [path], pixels[None], tensor[None]):
        (made,) = sdb.translate(model, several, model.make_plan("fast", 3), seed=2)
        assert np.array_equal(made, pixels_of("out/a.png"))


def test_sizes_depths_and_order():
    model = sdb.as_model(identity, sdb.VP(), size=8, channels=1)
    ramps = [np.arange(side * side, dtype=np.uint16).reshape(side, side) for side in (40, 20)]
    made = sdb.translate(model, ramps, size="native", value_range=(0, 1600))
    assert all(map(np.array_equal, made, ramps))
    assert sdb.translate(model, Image.new("L", (30, 50))).size == (8, 8)
    with pytest.raises(sdb.InputError, match="value-range"):
        sdb.translate(model, np.ones((8, 8)))


@pytest.mark.parametrize("package", [sdb, bench, ddbm_compat])
def test_every_public_name_is_listed_and_described(package):
    assert set(package.__all__) <= set(dir(package))
    for name in package.__all__:
        thing = getattr(package, name)
        assert not callable(thing) or inspect.getdoc(thing), name


def test_signatures_show_the_options():
    assert {"seed", "keys", "mask", "labels", "gradients"} <= set(inspect.signature(sdb.sample).parameters)
    assert "reference" in inspect.signature(bench.Sweep.run).parameters
