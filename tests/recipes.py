"""The recorded networks, with their seeded weights (see reference/README.md)."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

REFERENCE = Path(__file__).parent / "reference"
RECORD = json.loads((REFERENCE / "networks.json").read_text())
OUTPUTS = np.load(REFERENCE / "networks.npz")


def uniform(key, shape):
    return np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)


def seeded(shapes):
    weights = {}
    for key, shape in shapes.items():
        u = uniform(key, shape)
        value = u * math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.1 * u + key.endswith("weight")
        weights[key] = torch.from_numpy(value).float()
    return weights


def weights_of(name):
    return seeded(RECORD["networks"][name]["shapes"])


def inputs_of(name):
    shape = (1, *RECORD["networks"][name]["image"])
    return [torch.from_numpy(uniform(key, shape)).float() for key in ("x", "source")]


def error(out, reference):
    reference = torch.as_tensor(reference).cpu().double()
    return float((out.cpu().double() - reference).norm() / reference.norm())
