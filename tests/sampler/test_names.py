"""Which files are read, which go together, and what a command says of them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdb_sampler as sdb
from sdb_sampler.images.names import match
from tests.helpers import bag, refuse, run, save, sketch


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("{}_A", "{}_B"),
        ("000{}x2", "000{}"),
        ("ulm/ulm_00000{}_000019_gtFine_color", "ulm/ulm_00000{}_000019_leftImg8bit"),
        ("input_{}", "target_00{}"),
        ("IMG_{}", "img_{}"),
        ("{}-LR", "{}"),
    ],
)
def test_names_match_as_a_person_would(source, target):
    for index in range(3):
        save(f"a/{source.format(index)}.png", sketch(index))
        save(f"b/{target.format(index)}.png", bag(index))
    images = sdb.find_images("a", targets="b")
    assert all(np.array_equal(images.read(index, sdb.ImageFormat()).target, bag(index)) for index in range(3))
    assert f"({source.format(0)} with {target.format(0)})" in images.description


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["scene1_1", "scene1_2"], ["scene2_1", "scene2_2"]),
        (["a_1", "b_1"], ["a_2", "b_2"]),
        (["cat_photo"], ["dog_photo"]),
        (["1", "2"], ["1_color", "1_ids", "2_color", "2_ids"]),
        (["1_A", "01_A"], ["1_B", "2_B"]),
    ],
)
def test_a_guess_is_not_a_match(ours, theirs):
    with pytest.raises(sdb.InputError, match="matches"):
        match(ours, theirs, "target")


@settings(derandomize=True, deadline=None, database=None)
@given(st.sets(st.integers(0, 300), min_size=1), st.sampled_from(["{}_A", "in{:03}", "{}x4"]), st.randoms())
def test_numbers_decide_a_match(numbers, style, random):
    partners = [f"{number}_real_B" for number in numbers]
    random.shuffle(partners)
    assert match([style.format(n) for n in numbers], partners, "target") == [f"{n}_real_B" for n in numbers]


def test_a_pattern_selects_files_from_one_folder():
    for index in range(2):
        save(f"all [1]/{index}_A.png", sketch(index))
        save(f"all [1]/{index}_B.png", bag(index))
        save(f"all [1]/deep/{index}_A.png", bag(index))
    images = sdb.find_images("all [1]/*_A.png", targets="all [1]/*_B.*")
    assert images.names == ["0_A", "1_A"]
    assert np.array_equal(images.read(1, sdb.ImageFormat()).target, bag(1))
    assert len(sdb.find_images("all [1]/**/*_A.png")) == 4
    assert "holds no images" in refuse("sdb-sample --input 'all [1]/*.jpg'")
    assert "in quotes" in refuse("sdb-sample --input a.png b.png")


def test_a_command_says_what_it_skipped_and_resized():
    save("in/a.png", bag(size=(20, 30)))
    save("in/b.png", bag(size=(32, 32)))
    for name in ("scan.nii.gz", "c.npz", ".hidden.png"):
        Path("in", name).write_bytes(b"x")
    text = run("sdb-sample --input in --nfe 1")
    assert "2 from in, layout single" in text
    assert "skipped 1 of other types (c.npz)" in text and "skipped 1 in NIfTI" in text
    assert "skipped 1 hidden (.hidden.png)" in text
    assert "at 32x32, 1 resized from 20x30" in text
