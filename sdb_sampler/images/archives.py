"""The .npz files of DDBM's evaluator: `arr_0` holds (count, height, width, channels) pixels. Both ways stream."""

import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ..errors import InputError, first_line, require
from ..runtime.files import atomic


def write_archive(path: Path, images: Iterable[np.ndarray], names: Sequence[str]) -> None:
    """Also stores each image's name, under `names`."""
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open(zipfile.ZipInfo("arr_0.npy"), "w", force_zip64=True) as member:
            for index, image in enumerate(images):
                if index == 0:
                    shape = (len(names), *image.shape)
                    npy.write_array_header_1_0(
                        member, {"descr": image.dtype.str, "fortran_order": False, "shape": shape}
                    )
                member.write(image.tobytes())
        with archive.open(zipfile.ZipInfo("names.npy"), "w") as member:
            npy.write_array(member, np.array(names))


class Archive:
    """`shape` is that of `arr_0`, or None in a file that holds only statistics."""

    def __init__(self, path: Path) -> None:
        self.path, self.shape = path, None
        with self._opened() as archive:
            self.members = {name.removesuffix(".npy") for name in archive.namelist()}
            if "arr_0" in self.members:
                with archive.open("arr_0.npy") as member:
                    read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
                    self.shape, by_column, self.dtype = read(member)
                    self._start = member.tell()
                valid = len(self.shape) == 4 and self.shape[3] <= 4 and self.dtype.kind in "uif" and not by_column
                require(valid, f"arr_0 is {self.dtype} {self.shape}, not (count, height, width, channels) in C order")

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {self.path}: {first_line(error)}") from None

    def array(self, name: str) -> np.ndarray:
        with self._opened() as archive, archive.open(f"{name}.npy") as member:
            return npy.read_array(member)

    def images(self) -> Iterator[np.ndarray]:
        require(self.shape, f"{self.path} holds no images: it has no arr_0")
        count, *shape = self.shape or (0,)
        with self._opened() as archive, archive.open("arr_0.npy") as member:
            member.read(self._start)
            for _ in range(count):
                yield np.frombuffer(member.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)
