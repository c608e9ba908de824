"""The bundled model of photographs."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.official import BUNDLED, FLOWER_PHOTOS, bundled_plans
from sdb_sampler.images.fading import fade
from tests.helpers import pixels_of, run, save

PHOTO = FLOWER_PHOTOS / "01_sunflower.png"


def test_it_is_small_and_every_photograph_is_credited():
    assert BUNDLED["flowers"].stat().st_size <= 8e6
    credits = (FLOWER_PHOTOS.parent / "flowers-credits.md").read_text(encoding="utf-8")
    names = [path.name for path in FLOWER_PHOTOS.iterdir()]
    assert len(names) == 16 and all(name in credits for name in names)


def test_a_photograph_is_faded_once_however_it_arrives():
    model = ddbm_compat.load("flowers", precision="fp32")
    photo = pixels_of(PHOTO)
    line = "sdb-sample --ckpt flowers --precision fp32 --plan flowers-3"
    assert "made grey and blurred" in run(f"{line} --input {PHOTO} --out photo")
    run(f"{line} --input {save('1_AB.png', np.hstack([fade(photo), photo]))} --out pair")
    run(f"{line} --input {save('faded.png', fade(photo))} --set source=photos --out faded")
    sample = pixels_of(Path("photo", PHOTO.name))
    others = [pixels_of("pair/1_AB.png"), pixels_of("faded/faded.png")]
    others += [sdb.translate(model, each, ddbm_compat.bundled_plan("flowers-3")) for each in (photo, "1_AB.png")]
    assert all(np.array_equal(sample, other) for other in others)
    assert np.abs(fade(sample).astype(int) - fade(photo)).mean() < 4
    assert np.asarray(Image.fromarray(sample).convert("HSV"))[..., 1].mean() > 30


def test_the_plans_have_the_calls_that_their_names_say():
    assert {name: ddbm_compat.bundled_plan(name).nfe for name in bundled_plans()} == {
        f"flowers-{nfe}": nfe for nfe in (2, 3, 4)
    }
    with pytest.raises(sdb.InputError, match="flowers-2, flowers-3"):
        ddbm_compat.bundled_plan("flowers-5")
