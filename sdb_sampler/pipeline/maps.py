"""The mean of an input's samples, and their deviation at each pixel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..images.codec import encode, read_image
from ..images.outputs import REPORT_FOLDER
from ..images.pixels import cast
from ..runtime.files import write_bytes

MEAN_FOLDER = f"{REPORT_FOLDER}/mean"
DEVIATION_FOLDER = f"{REPORT_FOLDER}/deviation"


def map_names(file_name: str) -> tuple[str, str]:
    """The paths below the output folder of the two maps of the sample `file_name`."""
    stem, _, suffix = file_name.rpartition(".")
    return f"{MEAN_FOLDER}/{file_name}", f"{DEVIATION_FOLDER}/{stem}.{'npy' if suffix == 'npy' else 'tif'}"


def write_maps(samples: Sequence[Path], out: Path, file_name: str) -> None:
    """The mean is stored as the samples are. The deviation is float32, in the same units."""
    first, _, place = read_image(samples[0])
    total = np.zeros(first.shape)
    squares = np.zeros(first.shape)
    for path in samples[1:]:
        change = read_image(path).pixels - first.astype(np.float64)  # Sums about a sample lose no digits.
        total += change
        squares += change**2
    count = len(samples)
    variance = ((squares - total**2 / count) / (count - 1)).clip(0)
    maps = (cast(first + total / count, first.dtype), np.sqrt(variance).astype(np.float32))
    for name, pixels in zip(map_names(file_name), maps, strict=True):
        write_bytes(out / name, encode(pixels, Path(name).suffix, place), durable=False)
