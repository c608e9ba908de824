"""Bands, georeferencing, windows, label maps, tiles, shared noise, and the formats that are only named."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import ddbm_compat
import sdb_sampler as sdb
from ddbm_compat.settings import write_settings
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.seeded import seeded_weights
from tests.helpers import pixels_of, refuse, run, save, sketch

GEO = [
    (33550, "d", 3, (10.0, 10.0, 0.0), True),
    (33922, "d", 6, (0, 0, 0, 399960.0, 5300040.0, 0), True),
    (34735, "H", 12, (1, 1, 0, 2, 1026, 34737, 22, 0, 3072, 0, 1, 32633), True),
    (34737, "s", 0, "WGS 84 / UTM zone 33N|", True),
]


def unchanged(channels):
    """The flags for a model that returns its source."""
    Path("mine.py").write_text(
        f"import sdb_sampler as sdb\nmodel = sdb.as_model(lambda x, t, s: s, sdb.VP(), channels={channels})"
    )
    return "--model mine.py:model --sampler fast --nfe 1"


def scene(bands=13):
    return np.random.default_rng(0).integers(0, 10_000, (20, 24, bands), np.uint16)


def place_of(path):
    with tifffile.TiffFile(path) as file:
        return file.geotiff_metadata


@pytest.mark.parametrize("byteorder", "<>")
def test_a_geotiff_comes_back_in_place_unless_it_is_resized(byteorder):
    tifffile.imwrite(
        "s2.tiff", scene(), photometric="minisblack", planarconfig="contig", extratags=GEO, byteorder=byteorder
    )
    line = f"sdb-sample {unchanged(13)} --input s2.tiff --value-range 0 10000"
    run(f"{line} --tile 8 --out whole")
    assert np.array_equal(tifffile.imread("whole/s2.tif"), scene())
    assert place_of("whole/s2.tif") == place_of("s2.tiff") and place_of("s2.tiff")["GTCitationGeoKey"]
    assert "1 without their georeferencing" in run(f"{line} --size 8 --out small")
    assert place_of("small/s2.tif") is None
    save("plain.tif", sketch())
    assert run(f"sdb-sample {unchanged(3)} --input plain.tif --out plain") and Path("plain/plain.tif").exists()


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_bands_are_chosen_from_an_array_either_way_round(axes):
    Path("in").mkdir()
    for name in "ab":
        np.save(f"in/{name}.npy", scene().transpose(axes))
    line = f"sdb-sample {unchanged(5)} --input in --value-range 0 10000"
    assert "--bands" in refuse(line)
    assert "band 14" in refuse(f"{line} --bands 1,2,3,4,14")
    run(f"{line} --bands 4,3,2,13,1 --out out")
    assert np.array_equal(np.load("out/a.npy"), scene()[..., [3, 2, 1, 12, 0]])
    scored = "sdb-bench score --samples out --reference in --value-range 0 10000 --bands 4,3,2,13,1 --headline mae"
    assert "MAE: 0.00" in run(scored)


def test_a_window_clips_and_counts_and_can_be_saved_with_the_model():
    ct = np.tile(np.array([-1024, -160, 40, 3000], np.int16), (8, 2))
    tifffile.imwrite("ct.tif", ct)
    line = f"sdb-sample {unchanged(1)} --input ct.tif"
    assert "--clip" in refuse(f"{line} --value-range -160 240")
    assert "--value-range" in refuse(f"{line} --clip")
    assert "32 values clipped" in run(f"{line} --value-range -160 240 --clip --out out")
    assert np.array_equal(tifffile.imread("out/ct.tif"), ct.clip(-160, 240))

    torch.save(seeded_weights(Architecture(32, (32,), 1, (), inputs=2, outputs=1)), "ct.pt")
    write_settings(
        Path("ct.sdb.json"), {"bridge": "vp", "head_width": 32, "pixel_range": [-1, 1], "value_range": [-160, 240]}
    )
    assert "values -160 to 240" in run("sdb-sample --ckpt ct.pt --input ct.tif --clip --nfe 2")
    run(f"sdb-sample --ckpt ct.pt --input {save('grey.png', sketch()[..., 0])} --nfe 2")


@pytest.mark.parametrize(("side", "exact"), [(None, []), ("source", [0]), ("target", [1]), ("both", [0, 1])])
def test_label_maps_keep_their_values(side, exact):
    labels = np.random.default_rng(0).choice([0, 100, 200], (16, 32)).astype(np.uint8)
    example = sdb.find_images(save("1_AB.png", labels)).read(0, sdb.ImageFormat(1, 7, nearest=side))
    assert [number for number in (0, 1) if set(example[number].flat) <= {0, 100, 200}] == exact


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.integers(1, 50), st.integers(1, 50), st.integers(8, 20))
def test_tiles_of_a_pointwise_model_give_the_whole_images_sample(height, width, tile):
    seen = []

    def denoise(x, t, source, labels):
        seen.append(x.shape)
        return torch.tanh(x + source * labels[:, None, None, None])

    model = sdb.as_model(denoise, sdb.VP(), batch_size=3)
    source = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    plan = model.make_plan("dbim", 4, order=3)
    in_tiles = sdb.sample(plan, sdb.tiled(model, tile), source, labels=torch.tensor([1, 2]))
    assert all(shape[0] <= 3 and max(shape[2:]) <= tile for shape in seen)
    torch.testing.assert_close(in_tiles, sdb.sample(plan, model, source, labels=torch.tensor([1, 2])))


def test_tiles_that_disagree_leave_no_step_and_fast_follows_the_tile():
    model = sdb.tiled(sdb.as_model(lambda x, t, source: source.mean((2, 3), keepdim=True) + 0 * x, sdb.VP()), 32)
    ramp = torch.linspace(-1, 1, 200).expand(1, 3, 40, 200)
    steps = model(ramp, 0.5, ramp).diff().abs()
    assert steps.max() < 24 * (2 / 200) / 3  # Butting tiles would step by their whole difference.
    assert sdb.make_plan("fast", sdb.VP(), 4).on(model.bridge).for_size((900, 900)).options["side"] == 32


def test_only_tiles_take_an_image_beyond_the_working_limit():
    save("wide.png", np.zeros((2100, 2048), np.uint8))
    assert "--tile" in refuse(f"sdb-sample {unchanged(1)} --input wide.png")
    run(f"sdb-sample {unchanged(1)} --input wide.png --tile 512 --out out")
    assert pixels_of("out/wide.png").shape == (2100, 2048)


def test_the_same_noise_keeps_near_frames_near():
    for index in range(3):
        frame = sketch(0, (32, 32)).copy()
        frame[0, index] = 250
        save(f"frames/{index}.png", frame)

    def flicker(flag):
        run(f"sdb-sample --input frames --sampler fast --nfe 3 {flag} --overwrite --out out")
        return np.abs(np.diff([pixels_of(f"out/{index}.png").astype(int) for index in range(3)], axis=0)).mean()

    assert flicker("--same-noise") < 0.5 < 5 < flicker("")


def test_dicom_nifti_and_stacks_are_named():
    Path("scan").mkdir()
    Path("scan/IM000001").write_bytes(bytes(128) + b"DICM" + bytes(300))
    Path("scan/brain.nii.gz").write_bytes(b"\x1f\x8b")
    tifffile.imwrite("stack.tif", np.zeros((5, 8, 8), np.uint8))
    assert all(word in refuse("sdb-sample --input scan") for word in ("DICOM", "pydicom", "NIfTI", "nibabel"))
    assert "it is DICOM" in refuse("sdb-sample --input scan/IM000001")
    assert "it is NIfTI" in refuse("sdb-sample --input scan/brain.nii.gz")
    assert "a stack of 5 pages" in refuse("sdb-sample --input stack.tif")


@pytest.mark.parametrize("inputs", [3, 6])
def test_i2sb_fills_its_holes_with_noise_that_follows_the_seed(inputs, monkeypatch):
    weights = seeded_weights(Architecture(32, (32,), 1, (), inputs=inputs))
    Path("inpaint-center").mkdir()
    torch.save({"net": weights, "ema": {"shadow_params": list(weights.values())}}, "inpaint-center/latest.pt")
    seen = []
    call = ddbm_compat.Model.__call__
    monkeypatch.setattr(ddbm_compat.Model, "__call__", lambda *a: seen.append((a[1], a[3])) or call(*a))
    hole = F.pad(torch.ones(10, 10), (3, 3, 3, 3)).numpy() > 0
    files = f"--input {save('a.png', sketch())} --masks {save('mask.png', hole.astype(np.uint8))}"
    run(f"sdb-sample --ckpt inpaint-center/latest.pt --set head_width=32 {files} --nfe 2 --samples 2 --out out")
    state, source = seen[0]
    assert torch.equal(state, source) and 0.85 < state.numpy()[..., hole].std() < 1.15
    first, second = (pixels_of(f"out/sample_{number}/a.png") for number in (1, 2))
    assert np.array_equal(first[~hole], sketch()[~hole]) and np.abs(first - second.astype(int))[hole].mean() > 10
