"""From DIODE's raw download to the 256 px folder that DDBM trained and scored on."""

from collections import Counter
from pathlib import Path

import numpy as np

from sdb_sampler.errors import require
from sdb_sampler.images.codec import encode, read_image
from sdb_sampler.images.collections import Side, conformed
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.runtime.files import StrPath, write_bytes
from sdb_sampler.runtime.progress import bar
from sdb_sampler.runtime.threads import threaded_map
from sdb_sampler.wording import first_few

SIZE = 256


def normal_map(normals: np.ndarray) -> np.ndarray:
    """Unit normals as DDBM's 8-bit picture, in which pixels with no normal are black."""
    rows, columns = (np.arange(SIZE) * length // SIZE for length in normals.shape[:2])  # OpenCV's nearest neighbour.
    small = normals.astype(np.float32)[rows][:, columns]
    small += (small.sum(2, keepdims=True) == 0) * small.min()
    return (((small - small.min()) / 2).clip(0, 1) * 255).astype(np.uint8)


def prepare_diode(raw: StrPath, out: StrPath, *, progress: bool = False) -> int:
    """Writes <name>.png and <name>_normal.png for each outdoor scene under `raw` that has normals, and counts them.

    Files that are already there are left as they are if they match, so the work can be run again after a stop.
    """
    raw = Path(raw)
    out = Path(out)
    found = [path for path in sorted(raw.rglob("[!.]*_normal.npy")) if "indoors" not in path.name]
    require(found, f"{raw} holds no outdoor *_normal.npy files; unpack DIODE's normals over its photos")
    splits = {"train", "val", "test"} & {part for path in found for part in path.relative_to(raw).parts}
    require(len(splits) < 2, f"{raw} holds the splits {' and '.join(sorted(splits))}; give the folder of one")
    photos = [path.with_name(path.name.removesuffix("_normal.npy") + ".png") for path in found]
    missing = [str(photo) for photo in photos if not photo.exists()]
    require(not missing, f"normals have no photo: {first_few(missing)}")
    repeated = [name for name, count in Counter(photo.name for photo in photos).items() if count > 1]
    require(not repeated, f"several scenes share a name: {first_few(repeated)}")

    def convert(pair: tuple[Path, Path]) -> None:
        photo = pair[0]
        normals = read_image(pair[1]).pixels
        require(normals.shape[2] == 3 and np.isfinite(normals).all(), f"{pair[1]} does not hold finite 3-D normals")
        pictures = {
            photo.name: conformed(Side(read_image(photo), photo), ImageFormat(3, (SIZE, SIZE)))[0],
            f"{photo.stem}_normal.png": normal_map(normals),
        }
        for name, pixels in pictures.items():
            if (path := out / name).exists():
                require(np.array_equal(read_image(path).pixels, pixels), f"{path} exists, with other content")
            else:
                write_bytes(path, encode(pixels, ".png"), durable=False)

    converted = threaded_map(convert, zip(photos, found, strict=True))
    return len(list(bar("Converting", progress, converted, len(found))))
