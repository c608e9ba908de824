"""The .npz files of DDBM's evaluator: `arr_0` holds (count, height, width, channels) pixels. Both ways stream."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ..errors import InputError, first_line, require
from ..runtime.files import atomic
from ..wording import first_few
from .collections import Collection, Example, Side, make_example, numbered
from .decoded import Decoded
from .pixels import ImageFormat


def write_archive(path: Path, images: Iterable[np.ndarray], names: Sequence[str]) -> None:
    """Stores the images as `arr_0`, and their `names` beside it."""
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open(zipfile.ZipInfo("arr_0.npy"), "w", force_zip64=True) as member:
            for index, image in enumerate(images):
                if index == 0:
                    header = {"descr": image.dtype.str, "fortran_order": False, "shape": (len(names), *image.shape)}
                    npy.write_array_header_1_0(member, header)
                member.write(image.tobytes())
        with archive.open(zipfile.ZipInfo("names.npy"), "w") as member:
            npy.write_array(member, np.array(names))


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    length: int  # In bytes.


def _read_header(member: IO[bytes]) -> _Header:
    with member:
        read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        return _Header(*read(member), member.tell())


class Archive(Collection):
    """The first `limit` images of an .npz file: its `arr_0`, or else its only stack of images.

    It is empty if the file holds only statistics.
    """

    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.path = path
        self.files = [path]
        with self._opened() as archive:
            members = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            self.headers = {name: _read_header(archive.open(f"{name}.npy")) for name in members}
            self._key = self._find_images()
        self.stored_count = self.headers[self._key].shape[0] if self._key else 0
        count = min(self.stored_count, limit or self.stored_count)
        self.names = numbered("image", count)
        self.named = "names" in self.headers and self.headers["names"].shape == (self.stored_count,)
        if self.named:
            self.names = self.array("names").astype(str).tolist()[:count]
        cut = f"; the first of {self.stored_count:,}" * (count < self.stored_count)
        self.description = f"{count:,} from {path}, array {self._key}{cut}"

    def _find_images(self) -> str | None:
        stacks = [name for name, header in self.headers.items() if len(header.shape) in (3, 4)]
        if not stacks:
            require({"mu", "sigma"} <= self.headers.keys(), "it holds no images")
            return None
        require("arr_0" in stacks or len(stacks) == 1, f"any of {first_few(stacks)} may be the images; call one arr_0")
        key = "arr_0" if "arr_0" in stacks else stacks[0]
        shape, by_column, dtype, _ = self.headers[key]
        channels_last = shape[-1] > 4 if len(shape) == 3 else shape[3] <= max(4, min(shape[1:3]) - 1)
        valid = channels_last and dtype.kind in "uif" and not by_column
        require(valid, f"{key} is {dtype} {shape}, not (count, height, width, channels) in C order")
        return key

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (OSError, ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {first_line(error)}") from None

    def array(self, name: str) -> np.ndarray:
        """One whole member."""
        with self._opened() as archive, archive.open(f"{name}.npy") as member:
            return npy.read_array(member)

    def _stored(self, indices: Sequence[int]) -> Iterator[Decoded]:
        """Going back in a compressed member starts it again, so `indices` had best rise."""
        require(self._key, f"{self.path} holds no images")
        shape, _, dtype, start = self.headers[str(self._key)]
        length = math.prod(shape[1:]) * dtype.itemsize
        with self._opened() as archive, archive.open(f"{self._key}.npy") as member:
            member.read(start)  # Seeking over the header would turn the member's checksum off.
            for index in indices:
                if member.tell() != start + index * length:
                    member.seek(start + index * length)
                pixels = np.frombuffer(member.read(length), dtype).reshape(*shape[1:3], math.prod(shape[3:]))
                yield Decoded(pixels.astype(dtype.type))

    def read_many(self, indices: Sequence[int], form: ImageFormat) -> Iterator[Example]:
        return (make_example(form, Side(image, self.path)) for image in self._stored(indices))

    def read(self, index: int, form: ImageFormat) -> Example:
        (example,) = self.read_many([index], form)
        return example

    def peek(self) -> Decoded:
        (image,) = self._stored([0])
        return image
