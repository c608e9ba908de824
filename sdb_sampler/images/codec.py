"""Image files to and from (height, width, channels) arrays, at the file's own depth.

libvips does the decoding because Pillow cuts 16-bit colour to 8 bits without saying so.
"""

import io
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyvips

from ..errors import MAX_PIXELS, InputError, first_line, require

logging.getLogger("pyvips").addHandler(logging.NullHandler())
pyvips.cache_set_max(0)
pyvips.concurrency_set(1)  # Files are decoded in parallel, each in one thread.


class Decoded(NamedTuple):
    pixels: np.ndarray
    has_alpha: bool = False


def _check_size(height: int, width: int) -> None:
    require(0 < height * width <= MAX_PIXELS, f"it is {width}×{height}; the limit is {MAX_PIXELS:,} pixels")


def _read_array(path: Path) -> Decoded:
    array = np.load(path, mmap_mode="r")
    require(array.ndim in (2, 3) and array.dtype.kind in "buif", f"it holds {array.dtype} of shape {array.shape}")
    if array.ndim == 2:
        array = array[..., None]
    elif array.shape[0] <= 4 < array.shape[2]:
        array = array.transpose(1, 2, 0)
    require(array.shape[2] <= 4, f"its shape {array.shape} is not that of an image with 1 to 4 channels")
    _check_size(*array.shape[:2])
    return Decoded(array * np.uint8(255) if array.dtype == bool else np.array(array, array.dtype.newbyteorder("=")))


def _read_picture(path: Path) -> Decoded:
    image = pyvips.Image.new_from_buffer(path.read_bytes(), "", fail_on="error")
    _check_size(image.height, image.width)
    single = image.get_n_pages() == 1 or image.get("vips-loader").startswith("jpeg")
    require(single, f"it holds {image.get_n_pages()} pages or frames; save each as its own file")
    image = image.autorot()
    if image.interpretation == "cmyk" and image.get_typeof("icc-profile-data"):
        image = image.icc_transform("srgb")
    pixels = image.numpy().reshape(image.height, image.width, image.bands)
    if image.interpretation == "cmyk":  # With no profile, the inks are taken as ideal.
        paper = 1 - pixels / np.iinfo(pixels.dtype).max
        return Decoded(np.rint(255 * paper[..., :3] * paper[..., 3:4]).astype(np.uint8))
    return Decoded(pixels, image.bands in (2, 4) and pixels.dtype in (np.uint8, np.uint16))


def read_image(path: Path) -> Decoded:
    """The image upright, with any palette or CMYK turned to RGB."""
    try:
        return _read_array(path) if path.suffix.lower() == ".npy" else _read_picture(path)
    except pyvips.Error:
        raise InputError(f"cannot read {path}: it is damaged, or not a PNG, JPEG, TIFF or WebP image") from None
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path}: {first_line(error)}") from None


def suffix_for(dtype: np.dtype, source_suffix: str) -> str:
    """PNG where it can hold the depth; otherwise the kind of file that came in."""
    return ".png" if dtype in (np.uint8, np.uint16) else ".npy" if source_suffix.lower() == ".npy" else ".tif"


def encode(pixels: np.ndarray, suffix: str) -> bytes:
    if suffix == ".npy":
        buffer = io.BytesIO()
        np.save(buffer, pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return buffer.getvalue()
    grey, colour = ("grey16", "rgb16") if pixels.dtype == np.uint16 else ("b-w", "srgb")
    image = pyvips.Image.new_from_array(pixels, interpretation=grey if pixels.shape[2] < 3 else colour)
    return bytes(image.write_to_buffer(suffix, keep="none"))
