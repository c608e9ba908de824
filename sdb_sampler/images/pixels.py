"""Between a file's pixels and a model's tensors: channels, size and value range."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import MAX_WORKING_PIXELS, require
from .codec import Decoded

BICUBIC, NEAREST = Image.Resampling.BICUBIC, Image.Resampling.NEAREST


@dataclass(frozen=True)
class ImageFormat:
    """What a model takes. 8-bit files span 0 to 255, and deeper ones `value_range`; that span is `pixel_range`."""

    channels: int = 3
    size: tuple[int, int] | None = None  # Width and height; None keeps each image's own.
    pixel_range: tuple[float, float] = (-1.0, 1.0)
    value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.size:
            _check_working_size(*self.size)
        if self.value_range:
            low, high = self.value_range
            require(-math.inf < low < high < math.inf, f"the value range must rise, not run from {low:g} to {high:g}")

    def __str__(self) -> str:
        size = "at {}x{}".format(*self.size) if self.size else "each at its own size"
        return size + (", values {:g} to {:g}".format(*self.value_range) if self.value_range else "")

    def span(self, dtype: np.dtype) -> tuple[float, float]:
        return self.value_range if self.value_range and dtype != np.uint8 else (0, 255)

    def conform(self, image: Decoded, method: Image.Resampling = BICUBIC) -> np.ndarray:
        """The image with this format's channels and size, at its own depth."""
        pixels, alpha = image.pixels, None
        if image.has_alpha and pixels.shape[2] != self.channels:
            pixels, alpha = pixels[..., :-1], pixels[..., -1:] / np.iinfo(pixels.dtype).max
        low, high = self.span(pixels.dtype)
        if pixels.dtype != np.uint8:
            self._check_values(pixels)
        if alpha is not None:
            pixels = np.rint(pixels * alpha + high * (1 - alpha)).astype(pixels.dtype)
        if pixels.shape[2] == 3 and self.channels == 1:
            require((pixels == pixels[..., :1]).all(), "it is in colour, and one channel is wanted; convert it first")
            pixels = pixels[..., :1]
        elif pixels.shape[2] == 1 and self.channels == 3:
            pixels = pixels.repeat(3, 2)
        require(pixels.shape[2] == self.channels, f"it has {pixels.shape[2]} channels, where {self.channels} belong")
        if self.size is None or self.size == pixels.shape[1::-1]:
            _check_working_size(*pixels.shape[1::-1])
            return np.ascontiguousarray(pixels)
        if pixels.dtype == np.uint8 and self.channels == 3:
            return np.array(Image.fromarray(pixels).resize(self.size, method))
        planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
        resized = np.stack([np.asarray(Image.fromarray(plane).resize(self.size, method)) for plane in planes], 2)
        return _cast(resized.clip(low, high), pixels.dtype)  # Bicubic weights overshoot at edges.

    def _check_values(self, pixels: np.ndarray) -> None:
        least, most = pixels.min(), pixels.max()
        require(np.isfinite(least) and np.isfinite(most), "it holds values that are not finite")
        found = f"it holds {pixels.dtype} values from {least:g} to {most:g}"
        require(self.value_range, f"{found}; give the range that the model was trained on with --value-range LOW HIGH")
        low, high = self.span(pixels.dtype)
        require(low <= least and most <= high, f"{found}, outside the value range {low:g} to {high:g}")

    def to_tensor(self, pixels: np.ndarray) -> Tensor:
        """(…, height, width, channels) pixels as (…, channels, height, width) float32 in the pixel range."""
        (low, high), (black, white) = self.span(pixels.dtype), self.pixel_range
        exact: np.ndarray = pixels.astype(np.float32 if pixels.dtype == np.uint8 else np.float64)
        scaled = (exact - low) / ((high - low) / (white - black)) + black
        return torch.from_numpy(np.ascontiguousarray(np.moveaxis(scaled, -1, -3), np.float32))

    def to_pixels(self, images: Tensor, dtype: np.dtype | type = np.uint8) -> np.ndarray:
        """The inverse of `to_tensor`, saturating. 8-bit values are truncated, as DDBM's are; others are rounded."""
        dtype = np.dtype(dtype)
        (low, high), (black, white) = self.span(dtype), self.pixel_range
        exact = images.movedim(-3, -1).contiguous().cpu().numpy().astype(np.float64)
        values = ((exact - black) * ((high - low) / (white - black)) + low).clip(low, high)
        # The nudge keeps float32's error from pushing an exact level down to the one below.
        return (values + 1e-4).astype(dtype) if dtype == np.uint8 else _cast(values, dtype)


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def _check_working_size(width: int, height: int) -> None:
    require(
        min(width, height) > 0 and width * height <= MAX_WORKING_PIXELS,
        f"a working size of {width}×{height} is outside the limit of 1 to {MAX_WORKING_PIXELS:,} pixels; set --size",
    )
