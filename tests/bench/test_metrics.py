"""The metrics against torch-fidelity, torchmetrics and their definitions."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import sdb_benchmarks as bench
from sdb_benchmarks.metrics import features, statistics
from sdb_benchmarks.metrics.frechet import Frechet, Gaussian
from sdb_benchmarks.metrics.scorer import intensities
from sdb_sampler import ImageFormat
from sdb_sampler.images.collections import Example
from sdb_sampler.pipeline.dataset import Batch
from sdb_sampler.pipeline.generation import Samples
from tests.helpers import bag, refuse, run, save, sketch, write_pairs


def bags(folder, indices, change=lambda pixels: pixels):
    for name, index in enumerate(indices):
        save(f"{folder}/{name}.png", change(bag(index)))
    return folder


def scores(arguments):
    return json.loads(run(f"sdb-bench score --json {arguments}"))


@pytest.fixture(scope="module")
def inception_weights(tmp_path_factory):
    """Seeded weights in the official file's layout, scaled so that features neither die nor explode."""
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, path := tmp_path_factory.mktemp("inception") / "weights.pth")
        network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], path)
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight)
    network.fc.weight *= 10
    network.fc.bias.zero_()  # torch-fidelity's IS leaves the bias out, and DDBM's does not.
    torch.save(network.state_dict(), path)
    return path


def test_fid_kid_and_is_agree_with_torch_fidelity(inception_weights):
    import torch_fidelity

    sets = {"input1": bags("a", range(8)), "input2": bags("b", range(8, 16), lambda pixels: pixels // 2)}
    options = {"isc_splits": 1, "kid_subsets": 1, "kid_subset_size": 8, "cuda": False, "verbose": False, "cache": False}
    theirs = torch_fidelity.calculate_metrics(
        **sets,
        **options,
        fid=True,
        isc=True,
        kid=True,
        feature_extractor_weights_path=str(inception_weights),
        save_cpu_ram=True,
    )
    ours = scores(f"--samples a --reference b --metrics kid,is --feature-weights {inception_weights} --device cpu")
    assert ours["score"] > 1 and ours["is"] > 1.01
    assert ours["score"] == pytest.approx(theirs["frechet_inception_distance"], rel=1e-4)
    assert ours["kid"] == pytest.approx(theirs["kernel_inception_distance_mean"], rel=1e-3)
    assert ours["is"] == pytest.approx(theirs["inception_score_mean"], rel=1e-4)
    assert "FID" not in ours["metric"]


def test_the_two_protocols_differ_in_rounding_and_resizing(inception_weights):
    ddbm, ecsi = (bench.load_extractor("inception", weights=inception_weights, protocol=p) for p in ("ddbm", "ecsi"))
    form, sample = ImageFormat(), torch.full((1, 3, 8, 8), 100.5 / 127.5 - 1)
    made = Samples(None, Batch(range(1), [Example(bag(size=(8, 8)))], sample, [], None, None), sample, form)
    levels = [float(bench.Scorer(each).sample_intensities(made).max()) for each in (ddbm, ecsi)]
    assert levels == pytest.approx([100, 100.5])
    image = intensities(bag()[None], form)
    enlarged = F.interpolate(image, 299, mode="bicubic", antialias=True).clamp(0, 255)
    np.testing.assert_allclose(ecsi(image), ddbm(enlarged), rtol=1e-3, atol=1e-4)
    assert np.abs(ecsi(image) - ddbm(image)).max() > 0.01


def test_official_statistics_serve_only_the_official_weights(inception_weights, monkeypatch):
    extractor = bench.load_extractor("inception", weights=inception_weights)
    pixels = np.array([bag(index) for index in range(3)])
    rows = extractor(torch.tensor(pixels).permute(0, 3, 1, 2).float())
    np.savez("reference.npz", arr_0=pixels, mu=rows.mean(0) + 1, sigma=np.cov(rows, rowvar=False))
    scorer = bench.Scorer(extractor)
    assert bench.score(bags("a", range(3)), "reference.npz", scorer)["score"] < 0.005
    monkeypatch.setattr(extractor, "official", True)
    assert bench.score("a", "reference.npz", scorer)["score"] == pytest.approx(2048, rel=1e-4)


def test_lpips_and_mse_agree_with_torchmetrics(monkeypatch):
    import torchvision
    from torchmetrics.functional.image import lpips
    from torchmetrics.functional.regression import mean_squared_error

    torch.manual_seed(0)
    vgg = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    torch.save({f"features.{key}": value for key, value in vgg.state_dict().items()}, "vgg.pth")
    bags("a", range(2)), bags("b", range(2, 4))
    ours = scores(
        "--samples a --reference b --features random --metrics lpips,mse_ddbm --lpips-weights vgg.pth --device cpu"
    )

    monkeypatch.setattr(lpips, "_get_tv_model_features", lambda *_: vgg)
    images = torch.tensor(np.array([bag(index) for index in range(4)])).permute(0, 3, 1, 2) / 127.5 - 1
    a, b = F.interpolate(images, 224, mode="bilinear").contiguous().clamp(-1, 1).chunk(2)
    assert ours["lpips"] == pytest.approx(float(lpips.learned_perceptual_image_patch_similarity(a, b, "vgg")), rel=1e-4)
    assert ours["mse_ddbm"] == pytest.approx(float(mean_squared_error(a, b)), rel=1e-5)


def test_dinov2_is_the_pooled_output_on_imagenet_normalised_pixels():
    transformers = pytest.importorskip("transformers")
    assert "--feature-weights" in refuse("sdb-bench sweep --features dinov2 --feature-weights nowhere")
    torch.manual_seed(0)
    model = transformers.Dinov2Model(
        transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    )
    model.eval().save_pretrained("dino")
    image = torch.tensor(bag()).permute(2, 0, 1)[None].float()
    x = F.interpolate(image / 255, 224, mode="bicubic").clamp(0, 1).permute(0, 2, 3, 1)
    x = (x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    ours = bench.load_extractor("dinov2", weights="dino", device="cpu", exact=True)(image)
    np.testing.assert_allclose(ours, model(x.permute(0, 3, 1, 2)).pooler_output.detach(), atol=1e-4)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.integers(2, 60), st.integers(2, 60), st.integers(1, 20))
def test_frechet_in_blocks_agrees_with_torch_fidelity(first, second, block):
    from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

    rng = np.random.default_rng(0)
    a, b = 100 + rng.normal(size=(first, 8)), 101 + 2 * rng.normal(size=(second, 8))
    theirs = fid_statistics_to_metric(*(fid_features_to_statistics(torch.tensor(x)) for x in (a, b)), False)
    ours = Frechet(Gaussian.fit([b]), Gaussian.fit(statistics.regroup([a], block))).distance
    assert ours == pytest.approx(theirs["frechet_inception_distance"], rel=1e-6)
    assert np.array_equal(statistics.thin(statistics.regroup([a], block), first, 7), a[:: -(-first // 7)])


def test_paired_kid_is_unbiased_where_plain_kid_is_not():
    rng, plain, paired = np.random.default_rng(0), [], []
    for _ in range(200):
        a, b = rng.normal(size=(10, 8)) + 0.1 * rng.normal(size=(2, 10, 8))
        plain.append(statistics.kernel_distance(a, b))
        paired.append(statistics.paired_kernel_distance(a, b))
    assert np.mean(plain) < -1
    assert abs(np.mean(paired)) < 0.01


def test_inception_score_takes_unshuffled_chunks_of_5000():
    logits = 50 * np.eye(2)[[0, 1] * 2500 + [0] * 100]
    assert statistics.inception_score(np.array_split(logits, 7), torch.from_numpy) == pytest.approx((2 + 1) / 2)


def test_afd_is_equation_13():
    folders = [bags(f"s{j}", range(3 * j, 3 * j + 3)) for j in range(3)]
    extractor = bench.load_extractor("random")
    f = extractor(torch.tensor(np.array([bag(i) for i in range(9)])).permute(0, 3, 1, 2).float()).reshape(3, 3, -1)
    expected = np.mean([np.linalg.norm(f[j, i] - f[k, i]) for i in range(3) for j, k in permutations(range(3), 2)])
    assert bench.score(folders, "s0", bench.Scorer(extractor, ["afd"]))["afd"] == pytest.approx(expected, rel=1e-5)


def test_a_set_against_itself_ten_images_and_one():
    text = run(f"sdb-bench score --samples {bags('a', range(10))} --reference a --features random")
    assert "FD-random: 0.00\n" in text and "too few" in text
    assert 0 < scores(f"--samples a --reference {bags('b', range(10, 20))} --features random")["score"] < np.inf
    assert "at least 2 images" in refuse("sdb-bench score --samples a/0.png --reference a --features random")


def test_grey_images_score_as_their_three_channel_copies():
    for name, indices in (("a", range(4)), ("b", range(4, 8))):
        bags(f"{name}1", indices, lambda pixels: pixels[..., 0])
        bags(f"{name}3", indices, lambda pixels: pixels[..., [0, 0, 0]])
    bags("a4", range(4), lambda pixels: Image.fromarray(pixels[..., 0]).convert("RGBA"))
    grey, colour = (scores(f"--samples a{n} --reference b{n} --features random --metrics mse") for n in (1, 3))
    assert grey == colour == scores("--samples a4 --reference b3 --features random --metrics mse")


def test_a_reference_of_mixed_sizes_is_resized_to_the_samples():
    for index, size in enumerate([(16, 16), (40, 30), (9, 12)]):
        save(f"mixed/{index}.png", picture := bag(index, size))
        save(f"samples/{index}.png", Image.fromarray(picture).resize((16, 16), Image.Resampling.BICUBIC))
    assert scores("--samples samples --reference mixed --features random --metrics mse")["mse"] == 0
    assert "3 sizes" in refuse("sdb-bench score --samples mixed --reference samples --features random")


def test_pairing_is_by_name_never_by_order():
    write_pairs("pairs", 4)
    for index in (3, 1):
        save(f"samples/{index}.png", bag(index))
    line = "--reference pairs --features random --metrics mse"
    assert scores(f"--samples samples {line}")["mse"] == 0
    np.savez("samples.npz", np.array([bag(index) for index in range(4)]))
    assert "no file names" in refuse(f"sdb-bench score --samples samples.npz {line}")
    assert scores("--samples samples.npz --reference pairs --features random")["score"] < 0.005
    save("samples/stray.png", sketch())
    assert "stray" in refuse(f"sdb-bench score --samples samples {line}")


def test_missing_feature_weights_stop_a_sweep_before_it_samples(monkeypatch, tmp_path):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(features.torch.hub, "download_url_to_file", offline)
    assert "--feature-weights" in refuse("sdb-bench sweep --features inception")
    assert not Path("runs").exists()


def test_feature_weights_that_would_run_code_are_refused():
    torch.save({"hook": shutil.rmtree}, "weights.pth")
    assert "would run code" in refuse("sdb-bench sweep --features inception --feature-weights weights.pth")
