"""Files as people save them, through a denoiser that returns its source."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import sdb_sampler as sdb
from sdb_sampler.images.codec import encode, read_image
from tests.helpers import bag, identity, pixels_of, save, sketch, write_pairs

PLAN = sdb.make_plan("sdb", sdb.VP(), 3)
RGB = sdb.ImageFormat()


def source_of(path, form=RGB, **options):
    return sdb.find_images(path, **options).read(0, form).source


def through(path, form=RGB, model=identity, **options):
    return sdb.sample_to_folder(PLAN, model, sdb.find_images(path), "out", form=form, **options)


def test_pairs_are_cut_and_resized_as_the_authors_do():
    path = save("1_AB.jpg", np.hstack([sketch(size=(256, 256)), bag(size=(256, 256))]))
    example = sdb.find_images(path).read(0, sdb.ImageFormat(size=(64, 64)))
    with Image.open(path) as whole:
        halves = [whole.crop((x, 0, x + 256, 256)).resize((64, 64), Image.Resampling.BICUBIC) for x in (0, 256)]
    assert np.array_equal(example[:2], halves)
    assert np.array_equal(source_of(path, sdb.ImageFormat(size=(64, 64)), layout="paired-reversed"), halves[1])


def test_diode_sources_are_resized_by_nearest_neighbour():
    for name, pixels in (("a", bag(0)), ("a_normal", bag(1)), ("a_depth", bag(2))):
        save(f"d/{name}.png", pixels)
    images = sdb.find_images("d")
    source, target = images.read(0, sdb.ImageFormat(size=(8, 8)))[:2]
    assert images.names == ["a_normal"]
    assert np.array_equal(source, Image.fromarray(bag(1)).resize((8, 8), Image.Resampling.NEAREST))
    assert np.array_equal(target, Image.fromarray(bag(0)).resize((8, 8), Image.Resampling.BICUBIC))


@pytest.mark.parametrize(("name", "size"), [("wide.png", (32, 16)), ("1_AB.png", (48, 16))])
def test_a_possible_pair_is_neither_cut_nor_fed_whole_unasked(name, size):
    path = save(name, bag(size=size))
    with pytest.raises(sdb.InputError, match="--layout"):
        source_of(path)
    assert source_of(path, layout="single").shape[1] == size[0] == 2 * source_of(path, layout="paired").shape[1]


def test_two_folders_are_matched_by_name_and_strays_are_named():
    for index, name in enumerate("ab"):
        save(f"src/{name}.png", sketch(index))
        save(f"dst/{name}.tif", bag(index))
    assert np.array_equal(sdb.find_images("src", targets="dst").read(1, RGB).target, bag(1))
    for folder in ("src", "dst"):
        stray = save(f"{folder}/stray.png", bag())
        with pytest.raises(sdb.InputError, match="stray"):
            sdb.find_images("src", targets="dst")
        stray.unlink()


def test_ordinary_files_read_as_a_person_sees_them():
    clean = bag(size=(12, 16))
    image, exif = Image.fromarray(clean), Image.Exif()
    exif[0x0112] = 6
    turned = image.transpose(Image.Transpose.ROTATE_90)
    same = [save(f"turned.{kind}", turned, exif=exif, lossless=True) for kind in ("png", "tif", "webp")]
    same += [save("cmyk.tif", image.convert("CMYK")), save("lzw.TIFF", image, compression="tiff_lzw")]
    same += [save("opaque.png", image.convert("RGBA")), save("really-a-png.jpg", image, format="png")]
    for path in same:
        assert np.array_equal(source_of(path), clean), path
    lossy = {"quality": 100, "subsampling": 0}
    for path in (save("turned.jpg", turned, exif=exif, **lossy), save("cmyk.jpg", image.convert("CMYK"), **lossy)):
        assert np.abs(source_of(path).astype(int) - clean).max() <= 5, path
    for simple in (image.quantize(16), image.convert("1"), image.convert("L")):
        assert np.array_equal(source_of(save("simple.png", simple)), simple.convert("RGB"))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_transparent_background_is_white_paper(mode):
    lines = np.where(sketch() < 160, 0, 255).astype(np.uint8)
    ink = Image.fromarray(np.dstack([np.zeros_like(lines), 255 - lines[..., :1]]))
    assert np.array_equal(source_of(save("ink.png", ink.convert(mode))), lines)


def test_awkward_names_all_get_their_own_output():
    names = ["A B.PNG", "café.png", "sub/x.png", "x.png", "a.png", "a.jpg", "=1+1.png", "v1.2.webp"]
    for index, name in enumerate(names):
        save(f"in/{name}", bag(index))
    for junk in (".DS_Store", "._x.png", "notes.txt", "Thumbs.db"):
        Path("in", junk).write_bytes(b"junk")
    written = {path.relative_to("out").as_posix() for path in through("in")}
    expected = {"A B", "café", "sub/x", "x", "a.png", "a.jpg", "=1+1", "v1.2"}
    assert written == {f"{name}.png" for name in expected}
    assert np.array_equal(pixels_of("out/sub/x.png"), bag(2))


@pytest.mark.parametrize("kind", ["png", "jpg", "tif", "webp"])
def test_a_truncated_file_is_named_before_any_sampling(kind):
    folder = write_pairs("in", 40)
    path = save(folder / f"99_AB.{kind}", bag(size=(128, 64)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(sdb.InputError, match=f"99_AB.{kind}"):
        through(folder, model=lambda *_: pytest.fail("sampling started"))
    assert not Path("out").exists()


@pytest.mark.parametrize(("value", "level"), [(1.003, 255), (-1.003, 0)])
def test_overshoot_saturates(value, level):
    (path,) = through(save("a.png", bag()), model=lambda x, t, source: torch.full_like(x, value))
    assert (pixels_of(path) == level).all()
    assert (RGB.to_pixels(torch.full((3, 2, 2), value)) == level).all()


def test_8_bit_levels_survive_and_others_are_truncated():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    for pixel_range in ((-1, 1), (0, 1)):
        form = sdb.ImageFormat(1, pixel_range=pixel_range)
        assert np.array_equal(form.to_pixels(form.to_tensor(levels)), levels)
    assert RGB.to_pixels(torch.full((3, 1, 1), 100.9 / 127.5 - 1)).max() == 100


def test_a_16_bit_ramp_survives():
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    path = save("ramp.png", ramp)
    with pytest.raises(sdb.InputError, match=r"from 0 to 4095.*--value-range"):
        through(path, sdb.ImageFormat(1))
    with pytest.raises(sdb.InputError, match="outside the value range"):
        through(path, sdb.ImageFormat(1, value_range=(0, 1023)))
    (written,) = through(path, sdb.ImageFormat(1, value_range=(0, 4095)))
    assert np.array_equal(pixels_of(written), ramp)


KINDS = [(".png", "uint8"), (".png", "uint16"), (".tif", "uint16"), (".tif", "int16"), (".tif", "float32")]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sampled_from([*KINDS, (".npy", "float32"), (".npy", "uint16")]), st.integers(1, 4), st.integers(5, 9))
def test_any_depth_and_channel_count_comes_back(kind, channels, height):
    suffix, dtype = kind
    span = {"uint8": (0, 255), "uint16": (0, 65535)}.get(dtype, (-1000, 3000))
    pixels = np.random.default_rng(0).uniform(*span, (height, 7, channels)).astype(dtype)
    (path := Path("deep").with_suffix(suffix)).write_bytes(encode(pixels, suffix))
    form = sdb.ImageFormat(channels, value_range=None if dtype == "uint8" else span)
    (written,) = through(path, form, overwrite=True)
    assert read_image(written).pixels.dtype == dtype
    np.testing.assert_allclose(read_image(written).pixels, pixels, atol=1e-3, rtol=0)


def test_channels_first_arrays_are_understood():
    np.save("a.npy", bag().transpose(2, 0, 1))
    assert np.array_equal(source_of("a.npy"), bag())


def test_what_would_lose_data_is_refused():
    np.save("nan.npy", np.full((8, 8), np.nan))
    np.save("code.npy", np.array([{}]), allow_pickle=True)
    save("stack.tif", bag(), save_all=True, append_images=[Image.fromarray(bag(1))])
    save("colour.png", bag())
    save("huge.png", Image.new("1", (9000, 9000)))
    save("large.png", Image.new("1", (3000, 3000)))
    causes = {"nan.npy": "not finite", "code.npy": "cannot read", "stack.tif": "2 pages", "colour.png": "in colour"}
    for name, cause in (causes | {"huge.png": "the limit is", "large.png": "--size"}).items():
        with pytest.raises(sdb.InputError, match=cause):
            source_of(name, sdb.ImageFormat(1))


def test_png_and_npz_hold_the_same_pixels_in_one_order():
    files = through(write_pairs("in", 11), model=lambda x, t, source: 0.5 * x, samples=2, npz=True, batch_size=4)
    with np.load("out/_report/samples.npz") as archive:
        assert np.array_equal(archive["arr_0"], [pixels_of(file) for file in files])
        assert archive["names"][[0, 10, 11]].tolist() == ["sample_1/0_AB", "sample_1/10_AB", "sample_2/0_AB"]


def test_inputs_are_never_replaced():
    path = save("out/a.png", bag())
    with pytest.raises(sdb.InputError, match="their own inputs"):
        through("out", overwrite=True)
    assert np.array_equal(pixels_of(path), bag())


def test_earlier_output_below_the_input_is_not_read_as_input():
    save("a.png", bag())
    through(os.curdir)
    assert sdb.find_images(os.curdir).names == ["a"]
