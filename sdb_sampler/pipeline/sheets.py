"""Pictures for the eye: contact sheets and trajectories."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..images.codec import encode
from ..images.collections import Blanks, Example
from ..images.pixels import ImageFormat
from ..loop import Frame
from .dataset import Dataset

COLUMNS = 12
_GAP = 4
_LARGEST_SIDE = 512  # Of the images that a sheet is made from.
Image2d = TypeVar("Image2d", np.ndarray, Tensor)


def reduced(image: Image2d, axes: tuple[int, int] = (0, 1)) -> Image2d:
    """Every few pixels of a large image along its `axes` of height and width, and all of any other."""
    step = math.ceil(max(image.shape[axis] for axis in axes) / _LARGEST_SIDE)
    kept = {axis % image.ndim: slice(None, None, step) for axis in axes}
    return image[tuple(kept.get(axis, slice(None)) for axis in range(image.ndim))]


def sheet(rows: Mapping[str, Sequence[Tensor]], image_format: ImageFormat, headings: Sequence[str] = ()) -> bytes:
    """A PNG with a labelled row for each list of (channels, height, width) images. It shows 1 or 3 channels."""
    font = ImageFont.load_default(14)
    first = next(iter(rows.values()))[0]
    longest = max(first.shape[1:])
    cell = min(longest * max(96 // longest, 1), 256)
    left = int(max(map(font.getlength, rows))) + 4 * _GAP
    top = 24 if headings else _GAP
    columns = max(map(len, rows.values()))
    page = Image.new("RGB", (left + columns * (cell + _GAP), top + len(rows) * (cell + _GAP)), (238, 238, 238))
    pen = ImageDraw.Draw(page)
    for column, heading in enumerate(headings):
        pen.text((left + column * (cell + _GAP) + cell // 2, top // 2), heading, "black", font, "mm")
    for row, (label, images) in enumerate(rows.items()):
        y = top + row * (cell + _GAP)
        pen.text((2 * _GAP, y + cell // 2), label, "black", font, "lm")
        for column, image in enumerate(images):
            pixels = image_format.to_pixels(image)
            tile = Image.fromarray(pixels[..., :3] if len(image) > 2 else pixels[..., 0])
            zoom = cell / max(tile.size)
            method = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BICUBIC
            tile = tile.resize((max(round(tile.width * zoom), 1), max(round(tile.height * zoom), 1)), method)
            page.paste(tile, (left + column * (cell + _GAP), y))
    return encode(np.asarray(page), ".png")


def shown_calls(nfe: int) -> set[int]:
    """At most `COLUMNS` calls, spread from the first to the last."""
    return set(np.linspace(0, nfe - 1, min(nfe, COLUMNS)).round().astype(int).tolist())


def trajectory_sheet(frames: Sequence[Frame], image_format: ImageFormat) -> bytes:
    """For each image, a row of states above a row of estimates, both ending in the sample."""
    rows = {}
    for i, result in enumerate(frames[-1].result):
        rows[f"{i + 1}: state"] = [*(frame.state[i] for frame in frames), result]
        rows[f"{i + 1}: estimate"] = [*(frame.estimate[i] for frame in frames), result]
    return sheet(rows, image_format, [*(f"t = {frame.time:.4g}" for frame in frames), "sample"])


def input_rows(data: Dataset) -> dict[str, list[Tensor]]:
    """The sources and the targets that a contact sheet shows."""
    rows: dict[str, list[Tensor]] = defaultdict(list)
    for index in data.chunks[0][:COLUMNS]:
        example = data.read(index)
        if not isinstance(data.images, Blanks):
            mask = None if example.mask is None else reduced(example.mask)
            rows["source"].append(data.source_of(Example(reduced(example.source), mask=mask)))
        if data.has_targets:
            rows["target"].append(data.image_format.to_tensor(reduced(example.picture)))
    return dict(rows)
