"""Between a file's pixels and a model's tensors: channels, size and value range."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ..errors import require
from ..limits import MAX_PIXELS, MAX_WORKING_PIXELS
from ..values import is_number, plain, whole
from .decoded import Decoded
from .layouts import SIDES

if TYPE_CHECKING:  # The processes that only decode would take seconds to import PyTorch.
    from torch import Tensor

_STRIP_VALUES = 2**22
BICUBIC = Image.Resampling.BICUBIC
NEAREST = Image.Resampling.NEAREST
CLIPPED = "values clipped to the window"
_ROUNDING_STEPS = 4  # How many of a float's smallest steps it may lie outside its value range.


@dataclass(frozen=True)
class ImageFormat:
    """The images that a model takes: their channels, their (width, height), and how files map to its values.

    8-bit files span 0 to 255, and deeper ones `value_range`. The model sees that span as `pixel_range`. With `clip`,
    the span is a window, and deep values beyond it are clipped and counted. `bands` chooses among a file's, counting
    from 1. `nearest` says which side, `source`, `target` or `both`, is resized without mixing its values.
    """

    channels: int = 3
    size: tuple[int, int] | None = None  # None keeps each image's own.
    pixel_range: tuple[float, float] = (-1.0, 1.0)
    value_range: tuple[float, float] | None = None
    clip: bool = False
    bands: tuple[int, ...] | None = None
    nearest: str | None = None
    tiled: bool = False  # Whether the network sees only tiles, so that an image may be as large as a file.

    def __post_init__(self) -> None:
        size = plain(self.size)
        if size is not None:
            sides = size if isinstance(size, list | tuple) else (size, size)
            require(len(sides) == 2, f"a size is one side, or the width and the height, not {size!r}")
            size = tuple(whole(side, "a size") for side in sides)
            self._check_working_size(*size)
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "channels", whole(self.channels, "the number of channels"))
        object.__setattr__(self, "pixel_range", tuple(map(float, _rising(self.pixel_range, "pixel"))))
        if self.value_range is not None:
            object.__setattr__(self, "value_range", _rising(self.value_range, "value"))
        require(self.value_range or not self.clip, "--clip needs a window; give --value-range LOW HIGH")
        require(self.nearest in (None, *SIDES), f"nearest must be one of {', '.join(SIDES)}, not {self.nearest!r}")
        if self.bands is not None:
            bands = tuple(whole(band, "a band") for band in plain(self.bands))
            require(bands and min(bands) > 0, f"bands count from 1, so they cannot be {list(bands)}")
            object.__setattr__(self, "bands", bands)

    def _check_working_size(self, width: int, height: int) -> None:
        limit = MAX_PIXELS if self.tiled else MAX_WORKING_PIXELS
        outside = f"a working size of {width}×{height} is outside the limit of 1 to {limit:,} pixels"
        require(
            min(width, height) > 0 and width * height <= limit,
            f"{outside}; set --size" + " or --tile" * (not self.tiled),
        )

    def __str__(self) -> str:
        size = "at {}x{}".format(*self.size) if self.size else "each at its own size"
        size += f", bands {','.join(map(str, self.bands))}" if self.bands else ""
        return size + (", values {:g} to {:g}".format(*self.value_range) if self.value_range else "")

    def changed(
        self, size: Any = None, value_range: tuple[float, float] | None = None, **reading: Any
    ) -> "ImageFormat":
        """This format with whichever of these is given. A `size` of "native" keeps each image's own.

        `reading` is any of `clip`, `bands` and `nearest`.
        """
        size = self.size if size is None else plain(size)
        value_range = self.value_range if value_range is None else value_range
        given = {name: value for name, value in reading.items() if value is not None}
        return replace(self, size=None if size == "native" else size, value_range=value_range, **given)

    def for_targets(self) -> "ImageFormat":
        """For reading a set of targets alone, such as a reference."""
        return replace(self, nearest="both" if self.nearest in ("target", "both") else None)

    def for_samples(self) -> "ImageFormat":
        """For reading samples, whose bands have been chosen already."""
        return replace(self.for_targets(), bands=None)

    def span(self, dtype: np.dtype) -> tuple[float, float]:
        """Black and white in a file of this depth."""
        return self.value_range if self.value_range and dtype != np.uint8 else (0, 255)

    def conform(self, image: Decoded, method: Image.Resampling = BICUBIC) -> tuple[np.ndarray, Counter[str]]:
        """The image with this format's channels and size, at its own depth, and what else had to be done to it."""
        if self.bands:
            count = image.pixels.shape[2]
            require(max(self.bands) <= count, f"it has {count} bands, and band {max(self.bands)} was asked for")
            image = Decoded(image.pixels[..., [band - 1 for band in self.bands]])
        pixels = image.pixels
        changes: Counter[str] = Counter()
        if image.has_alpha and pixels.shape[2] != self.channels:
            alpha = pixels[..., -1:] / np.iinfo(pixels.dtype).max
            pixels = self._checked(pixels[..., :-1], changes)
            if alpha.min() < 1:
                white = self.span(pixels.dtype)[1]
                pixels = np.rint(pixels * alpha + white * (1 - alpha)).astype(pixels.dtype)
                changes["laid on white"] = 1
        else:
            pixels = self._checked(pixels, changes)
        return self._resized(self._with_channels(pixels), method), changes

    def _with_channels(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[2] == 3 and self.channels == 1:
            require((pixels == pixels[..., :1]).all(), "it is in colour, and one channel is wanted; convert it first")
            return pixels[..., :1]
        if pixels.shape[2] == 1 and self.channels == 3:
            return pixels.repeat(3, 2)
        advice = "; choose some with --bands" * (pixels.shape[2] > self.channels)
        require(
            pixels.shape[2] == self.channels, f"it has {pixels.shape[2]} channels, where {self.channels} belong{advice}"
        )
        return pixels

    def _resized(self, pixels: np.ndarray, method: Image.Resampling) -> np.ndarray:
        if self.size is None or self.size == pixels.shape[1::-1]:
            self._check_working_size(*pixels.shape[1::-1])
            return np.require(pixels, requirements=("C_CONTIGUOUS", "WRITEABLE"))
        if pixels.dtype == np.uint8 and self.channels == 3:
            return np.array(Image.fromarray(pixels).resize(self.size, method))
        planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
        resized = np.stack([np.asarray(Image.fromarray(plane).resize(self.size, method)) for plane in planes], 2)
        return cast(resized.clip(*self.span(pixels.dtype)), pixels.dtype)  # Bicubic weights overshoot at edges.

    def _checked(self, pixels: np.ndarray, changes: Counter[str]) -> np.ndarray:
        """The pixels, if they lie within their span or only a rounding error beyond it, or are to be clipped."""
        if pixels.dtype == np.uint8:
            return pixels
        least = pixels.min()
        most = pixels.max()
        require(np.isfinite(least) and np.isfinite(most), "it holds values that are not finite")
        found = f"it holds {pixels.dtype} values from {least!s} to {most!s}"
        require(self.value_range, f"{found}; give the range that the model was trained on with --value-range LOW HIGH")
        low, high = self.span(pixels.dtype)
        excess = max(low - float(least), float(most) - high)
        if self.clip and excess > 0:
            changes[CLIPPED] = int(np.count_nonzero((pixels < low) | (pixels > high)))
            inside = (low, high) if pixels.dtype.kind == "f" else (math.ceil(low), math.floor(high))
            return pixels.clip(*inside)
        step = max(np.finfo(pixels.dtype).eps, np.finfo(np.float32).eps) if pixels.dtype.kind == "f" else 0
        slack = _ROUNDING_STEPS * float(step) * max(abs(low), abs(high))
        require(excess <= slack, f"{found}, outside the value range {low:g} to {high:g}; --clip makes it a window")
        return pixels.clip(low, high) if excess > 0 else pixels

    def to_tensor(self, pixels: np.ndarray) -> "Tensor":
        """(…, height, width, channels) pixels as (…, channels, height, width) float32 in the pixel range."""
        import torch

        low, high = self.span(pixels.dtype)
        black, white = self.pixel_range
        planes = np.moveaxis(pixels, -1, -3)
        images = np.empty(planes.shape, np.float32)
        for rows in _strips(planes.shape):
            exact: np.ndarray = planes[..., rows, :].astype(np.float32 if pixels.dtype == np.uint8 else np.float64)
            images[..., rows, :] = (exact - low) / ((high - low) / (white - black)) + black
        return torch.from_numpy(images)

    def to_pixels(self, images: "Tensor", dtype: np.dtype | type = np.uint8) -> np.ndarray:
        """The inverse of `to_tensor`, saturating. 8-bit values are truncated, as DDBM's are; others are rounded."""
        dtype = np.dtype(dtype)
        low, high = self.span(dtype)
        black, white = self.pixel_range
        pixels = np.empty(images.movedim(-3, -1).shape, dtype)
        for rows in _strips(images.shape):
            exact = images[..., rows, :].detach().movedim(-3, -1).contiguous().cpu().double().numpy()
            values = ((exact - black) * ((high - low) / (white - black)) + low).clip(low, high)
            # The nudge keeps float32's error from pushing an exact level down to the one below.
            pixels[..., rows, :, :] = values + 1e-4 if dtype == np.uint8 else cast(values, dtype)
        return pixels


def _strips(shape: Sequence[int]) -> Iterator[slice]:
    """Rows of (…, height, width), so few that a large image needs no whole copy in float64."""
    step = max(_STRIP_VALUES * shape[-2] // max(math.prod(shape), 1), 1)
    return (slice(start, start + step) for start in range(0, shape[-2], step))


def _rising(bounds: Any, kind: str) -> tuple[float, float]:
    bounds = plain(bounds)
    valid = isinstance(bounds, list | tuple) and len(bounds) == 2 and all(map(is_number, bounds))
    require(valid and bounds[0] < bounds[1], f"the {kind} range must rise from one number to another, not {bounds!r}")
    return bounds[0], bounds[1]


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounded and saturated, if `dtype` holds whole numbers."""
    if dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
