"""The task of the bundled flower model: a grey and blurred photograph is the source, and the photograph the target."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageFilter

from ..errors import InputError, require
from .collections import Collection, Example
from .pixels import ImageFormat

BLUR = 1.5  # The Gaussian's deviation, in pixels at the working size.


def fade(photo: np.ndarray) -> np.ndarray:
    """The source for a (height, width, 3) photograph of 8 bits."""
    return np.array(Image.fromarray(photo).convert("L").filter(ImageFilter.GaussianBlur(BLUR)).convert("RGB"))


class Faded(Collection):
    """Photographs as pairs, each with its faded copy as the source."""

    has_targets = True

    def __init__(self, photos: Collection) -> None:
        self._photos = photos
        self.names = photos.names
        self.named = photos.named
        self.files = photos.files
        self.value_range = photos.value_range
        self.description = f"{photos.description}; made grey and blurred, as the model's sources are"

    @staticmethod
    def _pair(example: Example, form: ImageFormat) -> Example:
        require(form.channels == 3, "only a model of three channels can have faded photographs as its sources")
        photo = form.to_pixels(form.to_tensor(example.source))
        return example._replace(source=fade(photo), target=example.source)

    def read(self, index: int, form: ImageFormat) -> Example:
        return self._pair(self._photos.read(index, form), form)

    def read_many(self, indices: Sequence[int], form: ImageFormat) -> Iterator[Example | InputError]:
        for outcome in self._photos.read_many(indices, form):
            yield outcome if isinstance(outcome, InputError) else self._pair(outcome, form)
