"""An image as its file holds it, and the conversions that every reader shares."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pyvips
from PIL import ExifTags, Image, ImageOps

from ..errors import require
from ..limits import MAX_PIXELS
from ..runtime.batching import Size

logging.getLogger("pyvips").addHandler(logging.NullHandler())
pyvips.cache_set_max(0)
pyvips.concurrency_set(1)  # Files are decoded in parallel, each in one thread.

# Each orientation, as whether to mirror left to right and then how many quarter turns to make anticlockwise.
_ORIENTATIONS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}

GeoTags = tuple[tuple[int, int, int, Any], ...]  # Each is a TIFF tag's code, type, count and value.


class Decoded(NamedTuple):
    """(height, width, channels) pixels at their own depth. With `has_alpha`, the last channel is opacity."""

    pixels: np.ndarray
    has_alpha: bool = False
    place: GeoTags = ()  # Where on Earth it lies, if it is a GeoTIFF.

    @property
    def size(self) -> Size:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]


def check_size(width: int, height: int) -> None:
    """Refuses an image too large to decode."""
    require(0 < width * height <= MAX_PIXELS, f"it is {width}×{height}; the limit is {MAX_PIXELS:,} pixels")


def require_one_frame(count: int) -> None:
    """Refuses a stack or an animation."""
    require(
        count == 1,
        f"it is a stack of {count} pages or frames; save each as its own file, as `magick FILE page-%d.tif` does",
    )


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view that undoes an EXIF or TIFF orientation, or `pixels` itself if there is nothing to undo."""
    if orientation not in _ORIENTATIONS:
        return pixels
    mirror, turns = _ORIENTATIONS[orientation]
    return np.rot90(pixels[:, ::-1] if mirror else pixels, turns)


def to_8_bits(pixels: np.ndarray, white: int) -> np.ndarray:
    """Stretches a depth of fewer than 8 bits, whose highest level is `white`."""
    return np.rint(pixels * (255 / white)).astype(np.uint8)


def from_inks(inks: np.ndarray, profile: bytes | None) -> Decoded:
    """CMYK as RGB. With no ICC profile, the inks are taken as ideal."""
    require(inks.shape[2] == 4 and inks.dtype.kind == "u", "its inks are not plain CMYK; save it as RGB")
    if not profile:
        paper = 1 - inks / np.iinfo(inks.dtype).max
        return Decoded(np.rint(255 * paper[..., :3] * paper[..., 3:]).astype(np.uint8))
    image = pyvips.Image.new_from_array(np.ascontiguousarray(inks), interpretation="cmyk").copy()
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return Decoded(image.icc_transform("srgb").numpy().reshape(*inks.shape[:2], 3))


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """An end axis of 4 or less holds the channels. Otherwise it is the one beside a square, or else the shorter."""
    first, middle, last = shape
    if min(first, last) <= 4:
        return last > 4
    return first != middle and (middle == last or first < last)


def from_array(array: np.ndarray) -> Decoded:
    """(height, width), (height, width, channels), or channels first where the shape points to that."""
    require(array.ndim in (2, 3) and array.dtype.kind in "buif", f"it holds {array.dtype} of shape {array.shape}")
    if array.ndim == 2:
        array = array[..., None]
    elif _has_channels_first(array.shape):
        array = array.transpose(1, 2, 0)
    check_size(array.shape[1], array.shape[0])
    return Decoded(to_8_bits(array, 1) if array.dtype == bool else array.astype(array.dtype.type))


def from_pillow(image: Image.Image) -> Decoded:
    """A Pillow image, upright, with any palette or CMYK turned to RGB."""
    check_size(*image.size)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Otherwise this would only copy it.
        image = ImageOps.exif_transpose(image)
    if image.mode == "CMYK":
        return from_inks(np.asarray(image), image.info.get("icc_profile"))
    if image.mode.startswith(("I", "F")):
        return from_array(np.asarray(image))
    grey = image.mode in ("1", "L", "LA", "La")
    alpha = image.has_transparency_data
    mode = ("L" if grey else "RGB") + "A" * alpha
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return Decoded(pixels.reshape(image.height, image.width, -1), alpha)
