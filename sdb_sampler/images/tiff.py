"""TIFF, through tifffile. The file's own tags say which bands are colour, opacity or data."""

import io
import logging
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ..errors import require
from .decoded import Decoded, GeoTags, check_size, from_inks, require_one_frame, to_8_bits, upright

logging.getLogger("tifffile").addHandler(logging.NullHandler())

# The pixel scale, the tie points, the transformation, the three that hold GeoTIFF's keys, and RPC coefficients.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)


def _main_page(file: tifffile.TiffFile) -> tifffile.TiffPage:
    """The one image, apart from its overviews, thumbnails and masks."""
    pages = [page.aspage() for page in file.pages]
    full = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    require(full, "it holds no image, or is cut short")
    require_one_frame(len(full))
    page = full[0]
    require_one_frame(max(page.imagedepth, file.series[0].size // page.size))  # ImageJ may list only a first page.
    return page


def _bands(page: tifffile.TiffPage, file_size: int) -> np.ndarray:
    """(height, width, bands), however they are interleaved."""
    check_size(page.imagewidth, page.imagelength)
    ends = [offset + length for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False)]
    require(max(ends, default=0) <= file_size, "it is cut short")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    require(planes.dtype.kind in "buif", f"it holds {planes.dtype} values")
    return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def _from_palette(indices: np.ndarray, colours: np.ndarray) -> np.ndarray:
    colours = colours >> 8 if colours.max() > 255 else colours  # The standard has 16 bits; some writers store 8.
    return colours.T.astype(np.uint8)[indices[..., 0].astype(np.intp)]


def _unmultiplied(pixels: np.ndarray) -> np.ndarray:
    """Colours that were stored multiplied by their alpha."""
    white = np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:]
    colours = np.rint(pixels[..., :-1] * (white / np.maximum(alpha, 1))).clip(0, white)
    return np.dstack([colours.astype(pixels.dtype), alpha])


def _interpreted(page: tifffile.TiffPage, pixels: np.ndarray) -> Decoded:
    kind = page.photometric
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None and pixels.shape[2] == 1:
        return Decoded(_from_palette(pixels, page.colormap))
    if kind == PHOTOMETRIC.SEPARATED:
        return from_inks(pixels, page.iccprofile)
    # The JPEG decoder has already made RGB of interleaved YCbCr.
    from_jpeg = kind == PHOTOMETRIC.YCBCR and page.compression in (6, 7) and page.planarconfig == 1
    grey = kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    name = getattr(kind, "name", kind)
    require(grey or kind == PHOTOMETRIC.RGB or from_jpeg, f"its colours are {name}; save it as RGB or grey")

    white = 2**page.bitspersample - 1
    if kind == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        require(pixels.dtype.kind in "bu", "its lowest value is white, and its values have no highest")
        pixels = np.dstack([(white - pixels[..., :1]).astype(pixels.dtype), pixels[..., 1:]])
    if page.bitspersample < 8:
        pixels = to_8_bits(pixels, white)
    last = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    has_alpha = last != EXTRASAMPLE.UNSPECIFIED and pixels.shape[2] == (2 if grey else 4)
    if not has_alpha or pixels.dtype not in (np.uint8, np.uint16):
        return Decoded(pixels)
    return Decoded(_unmultiplied(pixels) if last == EXTRASAMPLE.ASSOCALPHA else pixels, has_alpha=True)


def _value_of(tag: tifffile.TiffTag) -> Any:
    """In no byte order. Text stays as its bytes, because GeoTIFF's keys count into it."""
    return tag.astuple()[3] if tag.dtype == tifffile.DATATYPE.ASCII else tuple(np.ravel(tag.value).tolist())


def read_tiff(content: bytes) -> Decoded:
    """The image upright, with any palette or CMYK turned to RGB."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = _main_page(file)
        pixels, has_alpha, _ = _interpreted(page, _bands(page, len(content)))
        tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
        place = tuple((tag.code, int(tag.dtype), tag.count, _value_of(tag)) for tag in tags)
        turned = upright(pixels, page.tags.valueof("Orientation", 1))
    return Decoded(turned, has_alpha, place if turned is pixels else ())


def encode_tiff(pixels: np.ndarray, place: GeoTags = ()) -> bytes:
    """Three bands are RGB. Any other number are data, and none is marked as opacity."""
    bands = pixels.shape[2]
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        pixels[..., 0] if bands == 1 else pixels,
        photometric="rgb" if bands == 3 else "minisblack",
        planarconfig=None if bands == 1 else "contig",
        extrasamples=None if bands in (1, 3) else [EXTRASAMPLE.UNSPECIFIED] * (bands - 1),
        metadata=None,
        extratags=[(*tag, True) for tag in place],
    )
    return buffer.getvalue()
