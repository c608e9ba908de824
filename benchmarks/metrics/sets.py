"""Sets of images to score or to score against: a folder, or an .npz file."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdb_sampler.errors import require
from sdb_sampler.images.archives import Archive
from sdb_sampler.images.codec import Decoded, read_image
from sdb_sampler.images.folders import conformed, find_images
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.runtime.threads import ahead

from .features import Inception
from .scorer import Reference, Scorer
from .statistics import Gaussian

BLOCK = 64


class ImageSet:
    """A folder's targets, or its images if it has no targets, or an archive's `arr_0`.

    `names` is None for an archive that stores none; such a set cannot be paired.
    """

    def __init__(self, path: Path, layout: str = "auto", limit: int | None = None) -> None:
        self.path, self.names = path, None
        self.archive = Archive(path) if path.suffix.lower() == ".npz" else None
        if self.archive:
            stored = self.archive.shape[0] if self.archive.shape else 0
            self.count, self._cut = min(stored, limit or stored), stored > (limit or stored)
            if "names" in self.archive.members:
                self.names = self.archive.array("names").tolist()[:limit]
        else:
            self.folder = find_images(path, layout, limit=limit)
            self.names, self.count = self.folder.names, len(self.folder)

    def first(self) -> Decoded:
        """The first image as it is stored."""
        if self.archive:
            require(self.count, f"{self.path} holds no images")
            return Decoded(next(self.archive.images()))
        return read_image(self.folder.entries[0].source)

    def _images(self, form: ImageFormat, order: list[int] | None) -> Iterator[np.ndarray]:
        if self.archive:
            require(
                order in (None, list(range(self.count))), f"{self.path} is not in its partners' order; use a folder"
            )
            return (conformed(self.path, Decoded(pixels), form) for pixels in islice(self.archive.images(), self.count))
        examples = ahead(lambda index: self.folder.read(index, form), order or range(self.count))
        return (each.source if each.target is None else each.target for each in examples)

    def levels(self, form: ImageFormat, order: list[int] | None = None) -> Iterator[Tensor]:
        """Blocks of images, all resized to `form.size`."""
        images = self._images(form, order)
        while block := list(islice(images, BLOCK)):
            yield torch.cat([Scorer.levels(pixels[None], form) for pixels in block])

    def check(self, form: ImageFormat) -> None:
        """Reads every image, so that a bad one is named before the long work starts."""
        require(self.count > 1, f"a score needs at least 2 images, and {self.path} holds {self.count}")
        for _ in self._images(form, None):
            pass

    def sizes(self, form: ImageFormat) -> set[tuple[int, ...]]:
        return {pixels.shape[1::-1] for pixels in self._images(replace(form, size=None), None)}

    def stored_reference(self, scorer: Scorer) -> Reference | None:
        """The archive's `mu` and `sigma`, if they are what `scorer` would compute."""
        if not (self.archive and {"mu", "sigma"} <= self.archive.members):
            return None
        extractor = scorer.extractor
        usable = isinstance(extractor, Inception) and extractor.official and extractor.protocol == "ddbm"
        if not usable or "kid" in scorer.metrics or self._cut:
            require(self.count, f"{self.path} holds only statistics, which serve FID under the ddbm protocol alone")
            return None
        mean, covariance = (torch.from_numpy(self.archive.array(name)).double() for name in ("mu", "sigma"))
        size = extractor.size
        require(
            (mean.shape, covariance.shape) == ((size,), (size, size)),
            f"mu and sigma in {self.path} are not {size} wide",
        )
        return Reference(Gaussian(mean, covariance), self.count or None)
