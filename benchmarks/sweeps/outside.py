"""Another program's pictures, as a row of a sweep."""

from dataclasses import dataclass

import numpy as np

from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection, Example, Selection
from sdb_sampler.images.in_memory import Images
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.values import whole

from ..metrics.scorer import Scorer
from ..metrics.sets import open_pictures, panels, places_by_name


@dataclass(frozen=True)
class Outside:
    """A cell filled with `samples` made elsewhere: a folder, a pattern, an .npz file, or a tensor in the pixel range.

    `name` stands in the `sampler` column. `nfe` is the calls spent on each, if that is known.
    """

    name: str
    samples: Images
    nfe: int | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name.strip(), "outside samples need a name")
        if self.nfe is not None:
            object.__setattr__(self, "nfe", whole(self.nfe, f"the NFE of {self.name}"))
            require(self.nfe > 0, f"the NFE of {self.name} must be at least 1")

    def select(self, data: Dataset, scorer: Scorer) -> tuple[Collection, bool]:
        """As many pictures as the sweep has images, since scores depend on the count, and whether they pair up."""
        rounded = scorer.extractor.protocol == "ddbm" and data.summaries[0].dtype == np.uint8
        pictures = open_pictures(self.samples, None, pixel_range=data.image_format.pixel_range, rounded=rounded)
        counts = f"{self.name} has {len(pictures):,} pictures and the sweep {len(data):,}"
        require(len(pictures) >= len(data), f"{counts}; scores compare only at one count, so give --limit")
        places = places_by_name(data.images, pictures)
        selection = Selection(pictures, places or range(len(data)))
        needs_pairs = scorer.headline in scorer.distances
        require(places or not needs_pairs, f"{scorer.headline} needs {self.name}'s pictures named as the data's are")
        require(scorer.headline != "afd", f"{self.name} has one picture of each source, so it has no AFD")
        if places is None:
            selection.description += "; not matched by name, so taken in order and given no paired metric"
        return selection, places is not None

    def check_shape(self, pictures: Dataset, data: Dataset) -> None:
        """Stops where the pictures have the shape of several of the data's side by side."""
        own = data.summaries[0]
        size = pictures.summaries[0].stored_size
        count = min(panels(size, own.size), panels(size, own.stored_size))
        require(count == 1, f"{self.name}'s pictures have the shape of {count} side by side; give the samples alone")


class Sources(Collection):
    """A data set's sources as pictures, as the model is given them: what doing nothing would score."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self.names = data.names
        self.description = "the untouched sources"

    def read(self, index: int, form: ImageFormat) -> Example:
        batch = self._data.batch(range(index, index + 1))
        (example,) = batch.examples
        holed = example.mask is not None
        return Example(form.to_pixels(batch.source[0], example.source.dtype) if holed else example.source)
