"""The U-Net and the denoisers against the recorded outputs of their authors' programs."""

import pytest
import torch

import ddbm_compat
from ddbm_compat.adm import AdmNetwork
from ddbm_compat.official import OFFICIAL
from ddbm_compat.unet.architecture import infer
from tests.recipes import OUTPUTS, RECORD, error, inputs_of, weights_of


def labels_of(network):
    return None if network["label"] is None else torch.tensor([network["label"]])


def test_all_records_are_present():
    assert len(RECORD["networks"]) == len(RECORD["denoisers"]) == 10


@pytest.mark.parametrize("name", RECORD["networks"])
def test_network(name):
    case = RECORD["networks"][name]
    architecture = infer({key: tuple(shape) for key, shape in case["shapes"].items()})
    options = {key: case[key] for key in ("attention_order", "head_width")}
    network = AdmNetwork(weights_of(name), architecture, torch.device("cpu"), "fp32", **options)
    x, source = inputs_of(name)

    assert architecture.conditioned == case["conditioned"]
    out = network(torch.cat([x, source], 1) if case["conditioned"] else x, -173.25, labels_of(case))
    assert error(out, OUTPUTS[f"network/{name}"]) < 1e-4
    if name.startswith("official-"):
        assert architecture == OFFICIAL[name.removeprefix("official-")].architecture


@pytest.mark.parametrize("name", RECORD["denoisers"])
def test_denoiser(name, tmp_path):
    case = RECORD["denoisers"][name]
    network = RECORD["networks"][case["network"]]
    kind, _, style = case["pred_mode"].partition("_")
    settings = {key: case.get(key) for key in ("T", "sigma_data", "gamma_max", "beta_max", "boot_noise")}
    settings |= {"cov": case.get("cov_xy"), "scalings": "simple" if style == "simple" else None}
    torch.save(weights_of(case["network"]), path := tmp_path / "weights.pt")

    model = ddbm_compat.load(
        path, precision="fp32", bridge=kind, attention_order=network["attention_order"], **settings
    )

    x, source = inputs_of(case["network"])
    for t, expected in zip(case["times"], OUTPUTS[f"denoiser/{name}"], strict=True):
        assert error(model(x, t, source, labels_of(network))[0], expected) < 1e-4
