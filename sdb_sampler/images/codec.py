"""Image files to and from (height, width, channels) arrays, at the file's own depth. Each format has one reader.

Pillow reads only JPEG and BMP, because it cuts 16-bit colour to 8 bits without saying so.
"""

import io
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import netpbmfile
import numpy as np
import pyvips
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from pyvips.vimage import FORMAT_TO_TYPESTR

from ..errors import InputError, first_line, require
from ..runtime.memory import needing_memory
from .decoded import (
    Decoded,
    GeoTags,
    check_size,
    from_array,
    from_inks,
    from_pillow,
    require_one_frame,
    to_8_bits,
    upright,
)
from .medical import medical_format
from .tiff import encode_tiff, read_tiff


def _read_with_libvips(content: bytes) -> Decoded:
    try:
        image = pyvips.Image.new_from_buffer(content, "", fail_on="error", access="sequential")
        size = (image.width, image.height)
        check_size(*size)
        require_one_frame(image.get_n_pages())
        # A region is decoded in this thread. The whole image would start others, which doubles a small file's time.
        values = np.frombuffer(pyvips.Region.new(image).fetch(0, 0, *size), FORMAT_TO_TYPESTR[image.format])
    except pyvips.Error as error:
        raise InputError(" ".join(error.detail.strip().splitlines()[:1]) or error.message) from None
    orientation = image.get("orientation") if image.get_typeof("orientation") else 1
    pixels = upright(values.reshape(*size[::-1], -1), orientation)
    if image.interpretation == "cmyk":
        return from_inks(pixels, image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None)
    return Decoded(pixels, pixels.shape[2] in (2, 4) and pixels.dtype in (np.uint8, np.uint16))


def _read_jpeg(content: bytes) -> Decoded:
    """The main picture, where a phone has added a preview or a depth map."""
    with JpegImageFile(io.BytesIO(content)) as image:
        return from_pillow(image)


def _read_bmp(content: bytes) -> Decoded:
    with Image.open(io.BytesIO(content), formats=["BMP"]) as image:
        return from_pillow(image)


def _read_netpbm(content: bytes) -> Decoded:
    with netpbmfile.NetpbmFile(io.BytesIO(content)) as file:
        check_size(file.width, file.height)
        require_one_frame(file.frames)
        pixels = file.asarray().reshape(file.height, file.width, file.depth)
        if pixels.dtype == bool:  # In a bitmap, 1 is ink.
            return Decoded(to_8_bits(~pixels, 1))
        return Decoded(to_8_bits(pixels, file.maxval) if file.maxval < 255 else pixels.astype(pixels.dtype.type))


def _read_npy(content: bytes) -> Decoded:
    return from_array(np.load(io.BytesIO(content)))


_READERS: dict[tuple[bytes, ...], Callable[[bytes], Decoded]] = {
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): read_tiff,
    (b"\xff\xd8\xff",): _read_jpeg,
    (b"BM",): _read_bmp,
    (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"): _read_netpbm,
    (b"\x93NUMPY",): _read_npy,
}


def read_image(path: Path) -> Decoded:
    """The image upright, with any palette or CMYK turned to RGB. Its first bytes choose the reader, not its name."""
    try:
        with needing_memory("decode it"):
            content = path.read_bytes()
            require(content, "it is empty")
            if volume := medical_format(path.name, content):
                raise InputError(f"it is {volume}")
            reader = next((each for starts, each in _READERS.items() if content.startswith(starts)), _read_with_libvips)
            return reader(content)
    except Exception as error:  # What a damaged file raises depends on its codec, and on where it breaks.
        raise InputError(f"cannot read {path}: {first_line(error)}") from None


def suffix_for(pixels: np.ndarray, source_suffix: str) -> str:
    """TIFF if that came in. Otherwise PNG if it can hold the pixels, and else TIFF, or .npy if that came in."""
    if source_suffix.lower() in (".tif", ".tiff"):
        return ".tif"
    if pixels.dtype in (np.uint8, np.uint16) and pixels.shape[2] <= 4:
        return ".png"
    return ".npy" if source_suffix.lower() == ".npy" else ".tif"


def encode(pixels: np.ndarray, suffix: str, place: GeoTags = ()) -> bytes:
    """The content of a .png, .tif or .npy file. Only a TIFF holds the `place`."""
    if suffix == ".tif":
        return encode_tiff(pixels, place)
    if suffix == ".npy":
        buffer = io.BytesIO()
        np.save(buffer, pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return buffer.getvalue()
    quick = {"strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.PAETH}
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), **quick))
