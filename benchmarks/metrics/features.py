"""Feature extractors. Each takes (batch, channels, height, width) floats from 0 to 255."""

import copy
import hashlib
import io
import math
from abc import ABC, abstractmethod
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ddbm_compat.checkpoint import read_tensors
from ddbm_compat.precision import DTYPES, pick_precision
from sdb_sampler.errors import InputError, require
from sdb_sampler.runtime.batching import Batcher
from sdb_sampler.runtime.devices import exact_and_repeatable, pick_device
from sdb_sampler.runtime.downloads import explaining, from_hub
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.runtime.hashes import read_and_hash
from sdb_sampler.runtime.memory import needing_memory

from ..choices import EXTRACTORS, PROTOCOLS

DINOV2 = "facebook/dinov2-small"
_DINOV2_FILES = ("config.json", "model.safetensors")
_INCEPTION_DIGEST = "6726825d"  # The start of the official file's SHA-256, as its name says.


class Extractor(ABC):
    """A network that turns each image into a row of features."""

    name: str
    label: str  # What a Fréchet distance on these features is called.
    identity: str  # Changes with anything that changes the features.
    size: int
    protocol: str = "ddbm"
    any_channels: bool = False

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._batcher = Batcher(8 if device.type == "cpu" else 128)

    @abstractmethod
    def _features(self, images: Tensor) -> Tensor: ...

    def check_channels(self, channels: int) -> None:
        """Refuses a number of channels that the network cannot take."""
        fits = self.any_channels or channels in (1, 3)
        require(fits, f"{self.name} features need 1 or 3 channels, not {channels}; --features random takes any number")

    @torch.no_grad()
    def __call__(self, images: Tensor) -> np.ndarray:
        """(batch, size) float32. A grey image scores as its three-channel copy."""
        images = images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images

        def extract(part: range) -> Tensor:
            return self._features(images[part.start : part.stop].to(self.device))

        with exact_and_repeatable(self.device):
            parts = self._batcher.map(extract, range(len(images)), (images.shape[3], images.shape[2]))
            features = torch.cat(list(parts)).float().cpu()
        require(features.isfinite().all(), f"the {self.name} features are not finite; check their weights")
        return features.numpy()


class Inception(Extractor):
    """torch-fidelity's Inception, always in float32."""

    name = "inception"
    size = 2048

    def __init__(self, device: torch.device, weights: Path | None, protocol: str) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

        super().__init__(device)
        weights = weights or self._download(URL_INCEPTION_V3)
        # torch-fidelity would unpickle the file in full, so it gets a copy that holds only tensors.
        tensors, digest = read_tensors(weights)
        safe = io.BytesIO()
        torch.save(tensors, safe)
        safe.seek(0)
        try:
            network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], safe)
        except (RuntimeError, TypeError):
            raise InputError(f"{weights} does not hold torch-fidelity's Inception weights") from None
        *body, self._classifier = network.to(device, memory_format=torch.channels_last).children()
        self._body = torch.nn.Sequential(*body)
        self.official = digest.startswith(_INCEPTION_DIGEST)
        self._digest = digest
        self._follow(protocol)

    def _follow(self, protocol: str) -> None:
        self.protocol = protocol
        self.identity = f"inception/{protocol}/{self._digest}"
        self.label = ("FID (" if self.official else "FD-Inception (other weights, ") + f"{protocol} protocol)"

    def under(self, protocol: str) -> "Inception":
        """The same network under another protocol."""
        twin = copy.copy(self)
        twin._follow(protocol)
        return twin

    @staticmethod
    def _download(url: str) -> Path:
        path = Path(torch.hub.get_dir(), "checkpoints", url.rsplit("/", 1)[1])
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            advice = f"download {url} and give its path to --feature-weights, or choose other --features"
            with explaining("Inception's weights", advice):
                torch.hub.download_url_to_file(url, str(path), _INCEPTION_DIGEST)
        return path

    def _features(self, images: Tensor) -> Tensor:
        from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x as resize

        if self.protocol == "ddbm":
            x = resize(images, size=(299, 299), align_corners=False)
        else:
            x = F.interpolate(images, (299, 299), mode="bicubic", antialias=True).clamp(0, 255)
        return self._body(((x - 128) / 128).contiguous(memory_format=torch.channels_last)).flatten(1)

    @torch.no_grad()
    def logits(self, features: np.ndarray) -> Tensor:
        """The classifier's output, with its bias."""
        return self._classifier(torch.from_numpy(features).to(self.device)).cpu()


class Dinov2(Extractor):
    """The pooled output of DINOv2's smallest model."""

    name = "dinov2"
    label = "FD-DINOv2-S"  # The published FD-DINOv2 uses ViT-L.

    def __init__(self, device: torch.device, weights: Path | None, precision: str) -> None:
        require(find_spec("transformers"), "--features dinov2 needs transformers: `pip install transformers`")
        super().__init__(device)
        advice = f"put {' and '.join(_DINOV2_FILES)} from huggingface.co/{DINOV2} in a folder for --feature-weights"
        files = [weights / name if weights else from_hub(DINOV2, name, advice) for name in _DINOV2_FILES]
        with explaining(f"DINOv2's weights from {files[0].parent}", advice):
            model, digests = read_and_hash(lambda: self._read(files[0].parent, DTYPES[precision]), files)
        self._model = model.to(device).eval()
        self.size = model.config.hidden_size
        self.identity = f"dinov2/{precision}/{hashlib.sha256(''.join(digests).encode()).hexdigest()}"
        self._mean = torch.tensor([0.485, 0.456, 0.406], device=device)[:, None, None]
        self._deviation = torch.tensor([0.229, 0.224, 0.225], device=device)[:, None, None]

    @staticmethod
    def _read(folder: Path, dtype: torch.dtype) -> Any:
        from transformers import Dinov2Model
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        model, report = Dinov2Model.from_pretrained(folder, dtype=dtype, output_loading_info=True)
        require(not report["missing_keys"], "they are another model's")
        for weight in model.parameters():  # Otherwise they may be views of the file.
            weight.data = weight.data.clone()
        return model

    def _features(self, images: Tensor) -> Tensor:
        x = F.interpolate(images / 255, (224, 224), mode="bicubic", antialias=max(images.shape[2:]) > 224).clamp(0, 1)
        return self._model(((x - self._mean) / self._deviation).to(self._model.dtype)).pooler_output


@lru_cache
def _random_filters(channels: int, device: torch.device) -> list[Tensor]:
    draw = np.random.RandomState(0).standard_normal  # This stream is frozen across NumPy's versions.
    shapes = [(16, channels, 3, 3), (32, 16, 3, 3), (48, 32, 3, 3)]
    filters = [draw(shape) * math.sqrt(2 / math.prod(shape[1:])) for shape in shapes]
    filters[0][::2] -= filters[0][::2].mean((2, 3), keepdims=True)  # Half see only edges and noise, not colour.
    return [torch.from_numpy(each).to(device, torch.float32) for each in filters]


class RandomConvolutions(Extractor):
    """The spatial mean and deviation of each channel of three seeded ReLU convolutions. Needs no download."""

    name = "random"
    label = "FD-random"
    identity = "random/1"
    size = 192
    any_channels = True

    def _features(self, images: Tensor) -> Tensor:
        x = images / 127.5 - 1
        statistics: list[Tensor] = []
        for depth, weight in enumerate(_random_filters(images.shape[1], self.device)):
            x = F.conv2d(F.pad(x, (1, 1, 1, 1), "replicate"), weight, stride=2 if depth else 1).relu()
            statistics += torch.std_mean(x, (2, 3), correction=0)
        return 10 * torch.cat(statistics, 1)


class NoFeatures(Extractor):
    """Stands in where only paired metrics are wanted. It says which device they run on."""

    name = identity = "none"
    label = "no features"
    size = 0
    any_channels = True

    def _features(self, images: Tensor) -> Tensor:
        return images.new_zeros(len(images), 0)


@needing_memory("load the feature extractor")
def load_extractor(
    name: str,
    *,
    weights: StrPath | None = None,
    protocol: str = "ddbm",
    device: str | torch.device = "auto",
    exact: bool = False,
) -> Extractor:
    """The extractor `inception`, `dinov2`, `random` or `none`, with its `weights` downloaded unless they are given.

    DINOv2 runs in the device's default precision unless `exact`; the others always run in float32.
    """
    require(name in EXTRACTORS, f"unknown features {name!r}; choose from {', '.join(EXTRACTORS)}")
    require(protocol in PROTOCOLS, f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    require(name == "inception" or protocol == "ddbm", "the ecsi protocol applies to Inception features only")
    require(name not in ("random", "none") or not weights, f"the features {name!r} take no weights")
    device = pick_device(device)
    path = Path(weights) if weights else None
    if name == "inception":
        return Inception(device, path, protocol)
    if name == "dinov2":
        return Dinov2(device, path, pick_precision("fp32" if exact else "auto", device))
    return RandomConvolutions(device) if name == "random" else NoFeatures(device)
