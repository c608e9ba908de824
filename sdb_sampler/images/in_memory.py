"""Examples that are already in memory: tensors, arrays and Pillow images."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import InputError, require
from ..runtime.files import StrPath
from ..wording import counted
from .collections import Collection, Example, Side, make_example, numbered
from .decoded import Decoded, from_array, from_pillow
from .folders import find_images
from .pixels import ImageFormat

_BLOCK = 256


def _is_8_bit(batch: Tensor, image_format: ImageFormat) -> bool:
    """Whether every value is one of the 256 levels, so that 8 bits lose nothing."""
    black, white = image_format.pixel_range
    for block in batch.split(_BLOCK):
        levels = (block.double() - black) * (255 / (white - black))
        if (levels - levels.round()).abs().max() > 1e-4:
            return False
    return True


class _TensorImages:
    """A (count, channels, height, width) tensor of bytes, or of floats in `pixel_range`, as stored images."""

    def __init__(self, batch: Tensor, pixel_range: tuple[float, float], rounded: bool) -> None:
        shape = tuple(batch.shape)
        require(batch.dim() == 4 and batch.numel(), f"images must be (count, channels, height, width), not {shape}")
        self._batch = batch = batch.detach().cpu()
        self._format = ImageFormat(pixel_range=pixel_range)
        self._as_bytes = False
        if batch.dtype != torch.uint8:
            require(batch.is_floating_point(), f"a tensor of images holds floats or uint8, not {batch.dtype}")
            black, white = pixel_range
            slack = 1e-5 * (white - black)
            inside = black - slack <= batch.min() and batch.max() <= white + slack
            found = f"the images run from {batch.min():g} to {batch.max():g}"
            require(inside, f"{found}, outside the range of {black:g} to {white:g}; scale or clamp them")
            self._as_bytes = rounded or _is_8_bit(batch, self._format)
        self.deep = batch.is_floating_point() and not self._as_bytes

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, index: int) -> Decoded:
        image = self._batch[index]
        if self._as_bytes:
            return Decoded(self._format.to_pixels(image))
        if self.deep:
            image = image.float().clamp(*self._format.pixel_range)
        return Decoded(image.permute(1, 2, 0).numpy())


def _decoded(image: object) -> Decoded:
    if isinstance(image, Image.Image):
        return from_pillow(image)
    if isinstance(image, np.ndarray):
        return from_array(image)
    raise InputError(f"an image must be a Pillow image, an array or a tensor, not {type(image).__name__}")


def _stored(images: Any, pixel_range: tuple[float, float], rounded: bool) -> _TensorImages | list[Decoded]:
    if isinstance(images, list) and images and all(isinstance(image, Tensor) for image in images):
        require(len({image.shape for image in images}) == 1, "the tensors in a list of images must have one shape")
        images = torch.stack(images)
    if isinstance(images, Tensor):
        return _TensorImages(images, pixel_range, rounded)
    several = isinstance(images, list) or (isinstance(images, np.ndarray) and images.ndim == 4)
    require(several and len(images), "images must be a tensor, a 4-D array, or a list of arrays or Pillow images")
    return [_decoded(image) for image in images]


class InMemory(Collection):
    """Sources, with or without targets.

    A float tensor is in `pixel_range`. It counts as 8-bit if it holds only the 256 levels, or is to be `rounded` as
    saving would round it. Arrays and Pillow images are read as their files would be.
    """

    named = False

    def __init__(
        self, sources: Any, targets: Any = None, *, pixel_range: tuple[float, float], rounded: bool = False
    ) -> None:
        self._sides = [_stored(side, pixel_range, rounded) for side in (sources, targets) if side is not None]
        counts = [len(side) for side in self._sides]
        require(len(set(counts)) == 1, f"there are {counts[0]:,} sources and {counts[-1]:,} targets")
        self.names = numbered("image", counts[0])
        self.has_targets = targets is not None
        self.description = f"{counted(counts[0], 'pair' if self.has_targets else 'image')} in memory"
        if any(isinstance(side, _TensorImages) and side.deep for side in self._sides):
            self.value_range = pixel_range

    def read(self, index: int, form: ImageFormat) -> Example:
        return make_example(form, *(Side(side[index], f"image {index}") for side in self._sides))

    def peek(self) -> Decoded:
        return self._sides[-1][0]


Images = Collection | StrPath | Tensor | np.ndarray | list[Any] | tuple[Any, Any]
"""A collection, a path, images in memory, or a pair of those in memory: (sources, targets)."""


def as_collection(images: Images, pixel_range: tuple[float, float]) -> Collection:
    """Whatever a caller gave as its images. `pixel_range` is that of any float tensors."""
    if isinstance(images, Collection):
        return images
    if isinstance(images, str | PathLike):
        return find_images(images)
    if isinstance(images, tuple):
        require(len(images) == 2, "a tuple of images must be (sources, targets)")
        return InMemory(*images, pixel_range=pixel_range)
    return InMemory(images, pixel_range=pixel_range)
