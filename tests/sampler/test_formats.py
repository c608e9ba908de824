"""Each format's own variety, read as its own viewers show it."""

from pathlib import Path

import netpbmfile
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import sdb_benchmarks as bench
import sdb_sampler as sdb
from sdb_sampler.images.codec import read_image
from tests.helpers import bag, identity, refuse, run, save

COLOUR = bag(size=(32, 48))
PLAN = sdb.make_plan("sdb", sdb.VP(), 3)


def tiff(pixels, **options):
    tifffile.imwrite("a.tif", pixels, **options)
    return read_image(Path("a.tif"))


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(
    st.sampled_from(["uint8", "uint16", "int16", "int32", "float16", "float32", "float64"]),
    st.integers(2, 7),
    st.sampled_from(["contig", "separate"]),
    st.sampled_from([None, (16, 16)]),
    st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
    st.sampled_from("<>"),
)
def test_tiff_bands_come_back_however_they_are_stored(dtype, bands, planes, tile, compression, order):
    pixels = np.random.default_rng(0).uniform(0, 255, (20, 35, bands)).astype(dtype)
    stored = pixels if planes == "contig" else pixels.transpose(2, 0, 1)
    options = {"planarconfig": planes, "tile": tile, "compression": compression, "byteorder": order}
    image = tiff(stored, photometric="minisblack", **options)
    assert np.array_equal(image.pixels, pixels)
    assert image.pixels.dtype == dtype
    assert not image.has_alpha


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_and_png_are_turned_as_pillow_turns_them(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    png, tif = (read_image(save(f"a.{kind}", COLOUR, exif=exif)).pixels for kind in ("png", "tif"))
    with Image.open("a.png") as image:
        assert np.array_equal(png, ImageOps.exif_transpose(image))
    assert np.array_equal(tif, png)


def test_tiff_colour_models():
    grey = COLOUR[..., :1]
    assert np.array_equal(tiff(255 - grey[..., 0], photometric="miniswhite").pixels, grey)
    for simple in (Image.fromarray(COLOUR).quantize(16), Image.fromarray(COLOUR).convert("1")):
        pixels = read_image(save("a.tif", simple)).pixels
        assert np.array_equal(np.broadcast_to(pixels, COLOUR.shape), simple.convert("RGB"))
    assert np.abs(tiff(COLOUR, compression="jpeg").pixels.astype(int) - COLOUR).mean() < 6
    with pytest.raises(sdb.InputError, match="CIELAB"):
        tiff(COLOUR, photometric="cielab")


def test_tiff_overviews_are_not_pages_but_a_stack_is():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(COLOUR)
        file.write(COLOUR[::2, ::2], subfiletype=1)
    assert np.array_equal(read_image(Path("a.tif")).pixels, COLOUR)
    with pytest.raises(sdb.InputError, match="5 pages"):
        tiff(np.zeros((5, 8, 8), np.uint8), imagej=True, truncate=True)


def test_only_a_band_marked_as_alpha_is_opacity():
    half = np.dstack([np.full((4, 4, 3), 50, np.uint8), np.full((4, 4), 102, np.uint8)])
    for kind, level in (("unassalpha", 173), ("assocalpha", 203)):
        tiff(half, photometric="rgb", extrasamples=[kind])
        assert (sdb.find_images("a.tif").read(0, sdb.ImageFormat()).source == level).all()
    assert "1 laid on white" in run("sdb-sample --input a.tif --nfe 1")
    tiff(half, photometric="rgb", extrasamples=["unspecified"])
    assert "4 channels, where 3 belong" in refuse("sdb-sample --input a.tif --nfe 1")


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_six_bands_are_saved_and_scored_as_six(dtype):
    Path("in").mkdir()
    stacks = np.random.default_rng(0).integers(256, size=(2, 8, 8, 6)).astype(dtype)
    for index, pixels in enumerate(stacks):
        tifffile.imwrite(f"in/{index}.tif", pixels, photometric="minisblack", planarconfig="contig")
    span = None if dtype == "uint8" else (0, 255)
    files = sdb.sample_to_folder(PLAN, identity, "in", "out", form=sdb.ImageFormat(6, value_range=span), npz=True)
    assert np.array_equal([tifffile.imread(file) for file in files], stacks)
    scorer = bench.Scorer(bench.load_extractor("random"), ["mse"])
    assert bench.score("out/_report/samples.npz", "in", scorer, value_range=span)["mse"] == 0


def test_bmp_and_the_netpbm_family():
    for name in ("a.bmp", "a.ppm"):
        assert np.array_equal(read_image(save(name, COLOUR)).pixels, COLOUR)
    ink = Image.fromarray(COLOUR).convert("1")
    assert np.array_equal(read_image(save("a.pbm", ink)).pixels[..., 0], ink.convert("L"))
    netpbmfile.imwrite("deep.ppm", COLOUR.astype(np.uint16) * 16, maxval=4095)
    assert np.array_equal(read_image(Path("deep.ppm")).pixels, COLOUR.astype(np.uint16) * 16)
    Path("text.pgm").write_text("P2\n# a comment\n3 1\n15\n0 5 15\n")
    assert read_image(Path("text.pgm")).pixels.flatten().tolist() == [0, 85, 255]


@pytest.mark.parametrize("kind", ["bmp", "ppm", "tif", "png"])
def test_the_readers_reason_is_passed_on(kind):
    path = save(f"a.{kind}", COLOUR)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(sdb.InputError, match=rf"cannot read a.{kind}: (?!it is damaged)\S"):
        read_image(path)


def test_a_rounding_error_beyond_the_range_is_not_an_outlier():
    unit = sdb.ImageFormat(1, value_range=(0, 1))
    np.save("a.npy", np.full((8, 8), 1.0000001, np.float32))
    assert sdb.find_images("a.npy").read(0, unit).source.max() == 1
    np.save("a.npy", np.full((8, 8), 1.00001, np.float32))
    with pytest.raises(sdb.InputError, match=r"to 1\.00001, outside"):
        sdb.find_images("a.npy").read(0, unit)
