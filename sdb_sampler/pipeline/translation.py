"""Pictures in, pictures out: the call for a notebook."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from ..denoisers import Denoiser
from ..errors import require
from ..images.collections import Collection, Example, numbered
from ..images.folders import find_images
from ..images.in_memory import InMemory
from ..images.pixels import ImageFormat
from ..plan import Plan
from ..runtime.files import StrPath
from ..runtime.memory import needing_memory
from ..samplers.registry import SamplerFunction
from ..sharing import Run
from ..values import whole
from ..wording import counted
from ..wrapping import model_of
from .generation import Generator, Samples, decoded_for

Picture = Image.Image | np.ndarray | Tensor | StrPath


class _Chain(Collection):
    """Several collections' sources, one after another."""

    def __init__(self, parts: Sequence[Collection]) -> None:
        self._places = [(part, index) for part in parts for index in range(len(part))]
        self.names = numbered("image", len(self._places))
        self.description = counted(len(self._places), "image")

    def read(self, index: int, form: ImageFormat) -> Example:
        part, place = self._places[index]
        return part.read(place, form)._replace(target=None)


def _is_batch(picture: Picture) -> bool:
    if isinstance(picture, str | PathLike):
        return not Path(picture).is_file()
    return getattr(picture, "ndim", 0) == 4


def _opened(picture: Picture, layout: str, image_format: ImageFormat) -> Collection:
    if isinstance(picture, str | PathLike):
        return find_images(picture, layout)
    return InMemory(picture if _is_batch(picture) else [picture], pixel_range=image_format.pixel_range, rounded=True)


def _as_pillow(made: Samples) -> list[Image.Image]:
    """Pillow holds more than 8 bits only in one channel."""
    if made.image_format.channels > 1:
        return [Image.fromarray(pixels) for pixels in made.image_format.to_pixels(made.images)]
    planes = made.pixels()[..., 0]
    return [Image.fromarray(plane if plane.dtype in (np.uint8, np.uint16) else plane.astype("f")) for plane in planes]


@needing_memory("sample these images")
def translate(
    model: Denoiser,
    image: Picture | Sequence[Picture],
    sampler: str | SamplerFunction | Plan | None = None,
    nfe: int | None = None,
    *,
    seed: int = 0,
    size: int | tuple[int, int] | str | None = None,
    value_range: tuple[float, float] | None = None,
    clip: bool = False,
    bands: Sequence[int] | None = None,
    nearest: str | None = None,
    same_noise: bool = False,
    layout: str = "auto",
    batch_size: int | None = None,
    **options: Any,
) -> Any:
    """The model's picture for `image`, as a Pillow image: the one that `sdb-sample` would write.

    `image` is a Pillow image, an array of a file's values, a (channels, height, width) tensor in the model's pixel
    range, or a path. A list, a batch, a folder or a pattern gives a list. `size` replaces the model's, and "native"
    keeps each image's own. `value_range`, `clip`, `bands` and `nearest` are those of `ImageFormat`. `same_noise` gives
    every image one field of noise. `sampler`, `nfe` and `options` are those of `make_plan`.
    """
    model = model_of(model, sampler.bridge if isinstance(sampler, Plan) else None)
    run = Run(model.make_plan(sampler, nfe, **options), whole(seed, "the seed"))
    image_format = model.image_format.changed(size, value_range, clip=clip, bands=bands, nearest=nearest)
    require(image_format.channels <= 4, "a Pillow image has at most 4 channels; use sdb.sample or sdb.sample_to_folder")
    several = isinstance(image, list | tuple)
    pictures: Any = image if several else [image]
    if not pictures:
        return []
    images = _Chain([model.examples(_opened(picture, layout, image_format)) for picture in pictures])
    with decoded_for(model, images, image_format, same_noise=same_noise) as data:
        generator = Generator(model, data, batch_size)
        batches = (made for chunk in data.chunks for made in generator(chunk, lambda _: [run]))
        results = [picture for made in batches for picture in _as_pillow(made)]
    return results if several or _is_batch(pictures[0]) else results[0]
