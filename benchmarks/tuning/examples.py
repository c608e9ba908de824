"""The images that tuning searches on and reports on."""

from collections.abc import Sequence

from ddbm_compat import Model
from sdb_sampler import sample
from sdb_sampler.images.collections import Collection, Example
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.images.prepared import Batch, Prepared
from sdb_sampler.runtime.devices import Batcher

TEACHER_CALLS = 40


class Subset(Collection):
    """Some of a collection's examples."""

    def __init__(self, whole: Collection, indices: Sequence[int]) -> None:
        self._whole, self._indices = whole, indices
        self.names, self.has_targets = [whole.names[index] for index in indices], whole.has_targets
        self.description = f"{len(indices):,} of {whole.description}"

    def read(self, index: int, form: ImageFormat) -> Example:
        return self._whole.read(self._indices[index], form)


class Imitated(Collection):
    """The same sources, with a many-call run's samples as their targets."""

    has_targets = True

    def __init__(self, images: Collection, model: Model, form: ImageFormat, batcher: Batcher, seed: int) -> None:
        self.names, self.description = images.names, images.description
        plan = model.make_plan("dbim", TEACHER_CALLS)
        with Prepared(images, form) as data:

            def teach(batch: Batch) -> list[Example]:
                samples = sample(plan, model, batch.source, seed=seed, **batch.options)
                targets = form.to_pixels(samples, data.summaries[batch.indices[0]].dtype)
                return [each._replace(target=target) for each, target in zip(batch.examples, targets, strict=True)]

            self._examples = [each for part in data.map(teach, range(len(images)), batcher) for each in part]

    def read(self, index: int, form: ImageFormat) -> Example:
        return self._examples[index]
