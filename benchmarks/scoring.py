"""Scores samples that any program made: what `sdb-bench score` does."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor

from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection, Selection
from sdb_sampler.images.decoded import Decoded
from sdb_sampler.images.in_memory import Images
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.pipeline.dataset import Dataset
from sdb_sampler.runtime.batching import Size
from sdb_sampler.runtime.files import StrPath, atomic
from sdb_sampler.runtime.memory import needing_memory
from sdb_sampler.runtime.progress import Announce, silent
from sdb_sampler.runtime.store import Store

from .metrics.measured import MeasuredSet, Partners
from .metrics.scorer import Scorer
from .metrics.sets import is_path, open_pictures, panels, places_by_name, require_places, stored_reference
from .sweeps.per_image import Measured, per_image_csv


def _sets_of(samples: Images | Sequence[Images]) -> list[Images]:
    """A list is one set if it holds single images, and otherwise several."""
    several = isinstance(samples, list | tuple) and all(
        is_path(each) or getattr(each, "ndim", 0) == 4 for each in samples
    )
    return list(cast(Sequence[Images], samples)) if several else [cast(Images, samples)]


def _tensor_range(sets: Sequence[Images], value_range: tuple[float, float] | None) -> tuple[float, float]:
    """Float tensors are a model's output in [−1, 1], unless they look otherwise."""
    floats = [each for each in sets if isinstance(each, Tensor) and each.is_floating_point() and each.numel()]
    unclear = not value_range and any(each.min() >= 0 for each in floats)
    require(not unclear, "a tensor has no negative value; say its range with value_range=(0, 1) or (-1, 1)")
    return value_range or (-1, 1)


def _channels(samples: Decoded, reference: Decoded | None, scorer: Scorer) -> int:
    """The samples' own. Grey counts as RGB, and alpha as a channel only where there is reason to take it for data."""
    pixels = samples.pixels
    bands = pixels.shape[2]
    if samples.has_alpha:
        data_in_reference = reference is not None and not reference.has_alpha and reference.pixels.shape[2] == bands
        plainly_a_cut_out = reference is not None and reference.pixels.shape[2] != bands
        varies = scorer.extractor.any_channels and pixels[..., -1].min() < np.iinfo(pixels.dtype).max
        bands -= not (data_in_reference or (varies and not plainly_a_cut_out))
    return 3 if bands == 1 else bands


def _working_size(samples: Dataset, size: Any) -> Size | None:
    """The size that the other sets are resized to. None leaves each image its own."""
    sizes = {summary.size for summary in samples.summaries}
    require(len(sizes) == 1 or size, f"the samples come in {len(sizes)} sizes; give --size, or --size native")
    return sizes.pop() if len(sizes) == 1 else None


def _refuse_side_by_side(samples: Dataset, reference: Dataset) -> None:
    """Stops where one set has the shape of several of the other's pictures in a row."""
    ours, theirs = ({summary.stored_size for summary in each.summaries} for each in (samples, reference))
    if len(ours) == len(theirs) == 1:
        (sample,), (picture,) = ours, theirs
        shapes = "the samples are {}x{} and the reference {}x{}".format(*sample, *picture)
        advice = "so one may hold several pictures side by side; give --layout, or --size to stretch them as they are"
        require(panels(sample, picture) == panels(picture, sample) == 1, f"{shapes}, {advice}")


def _partners(samples: Dataset, reference: Dataset, places: Sequence[int]) -> Partners:
    for name, summary, place in zip(samples.names, samples.summaries, places, strict=True):
        same = summary.size == reference.summaries[place].size
        require(same, f"{name} and its target {reference.names[place]} differ in size; give one --size for all")
    return Partners(reference, places)


def _pairing_note(samples: Collection, reference: Collection, places: Sequence[int] | None) -> list[str]:
    """A word where two folders do not correspond as one would expect."""
    differences = ["names"] * (samples.named and reference.named and places is None)
    differences += ["counts"] * (len(reference) not in (0, len(samples)))
    if differences:
        return [f"The samples' {' and '.join(differences)} do not match the reference's"]
    if places and samples.named and reference.named and samples.names[0] != reference.names[places[0]]:
        return [f"Names match as {samples.names[0]} with {reference.names[places[0]]}"]
    return []


@needing_memory("score these images")
def score(
    samples: Images | Sequence[Images],
    reference: Images,
    scorer: Scorer,
    *,
    layout: str = "auto",
    size: int | tuple[int, int] | str | None = None,
    value_range: tuple[float, float] | None = None,
    clip: bool = False,
    bands: Sequence[int] | None = None,
    nearest: str | None = None,
    limit: int | None = None,
    per_image: StrPath | None = None,
    progress: bool = False,
    announce: Announce = silent,
) -> dict[str, Any]:
    """Every metric of `scorer` by its column, with its interval and the counts.

    A set is a folder, a pattern, an .npz file, or a (count, channels, height, width) tensor: bytes, or floats in
    `value_range` or else in [−1, 1]. Further sets of `samples` are more samples of the same sources, for AFD. `layout`
    is the reference's, which is resized to the samples' size. `per_image` is a CSV to write with each sample's paired
    metrics. `bands` are chosen from the reference. `announce` is told how each set was read.
    """
    sets = _sets_of(samples)
    require(not per_image or scorer.distances, "--per-image needs a paired metric, such as psnr")
    require(not (per_image and Path(per_image).exists()), f"{per_image} exists already")
    require(len(sets) > 0, "there are no samples to score")
    require((len(sets) > 1) == ("afd" in scorer.metrics), "AFD, and only AFD, takes --samples once for each replicate")
    image_format = ImageFormat(tiled=True).changed(size, value_range, clip=clip, bands=bands, nearest=nearest)
    rounded = image_format.value_range is None and scorer.extractor.protocol == "ddbm"
    pixel_range = _tensor_range([*sets, reference], image_format.value_range)
    opened = partial(open_pictures, pixel_range=pixel_range, rounded=rounded, limit=limit)
    first, *replicates = (opened(each, None) for each in sets)
    truth = opened(reference, layout)
    stored = stored_reference(truth, scorer)
    decodes_truth = not stored or bool(scorer.distances)
    for each in [first, *replicates] + [truth] * decodes_truth:
        require(len(each) > 1, f"a score needs at least 2 images in each set, not {each.description}")
    image_format = replace(image_format, channels=_channels(first.peek(), truth.peek() if len(truth) else None, scorer))
    scorer.check(image_format.channels, len(first), has_pairs=True)
    places = require_places(first, truth) if scorer.distances else places_by_name(first, truth)
    replicates = [Selection(each, require_places(first, each)) for each in replicates]

    with ExitStack() as stack:
        store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())), durable=False)
        ours = stack.enter_context(Dataset(first, image_format.for_samples(), progress=progress))
        image_format = replace(image_format, size=_working_size(ours, size))
        others = [
            stack.enter_context(Dataset(each, image_format.for_samples(), progress=progress)) for each in replicates
        ]
        read = [f"Samples: {each.description}" for each in (ours, *others)]
        partners = None
        against = stored
        if decodes_truth:
            theirs = stack.enter_context(Dataset(truth, image_format.for_targets(), progress=progress))
            scorer = scorer.on(theirs)
            if layout == "auto" and image_format.size and size in (None, "native"):
                _refuse_side_by_side(ours, theirs)
            partners = _partners(ours, theirs, places) if scorer.distances and places else None
            paired = places == list(range(len(theirs)))
            against = stored or MeasuredSet(theirs, scorer, store).measure(progress=progress).as_reference(
                paired=paired
            )
        assert against is not None
        read.append(f"Reference: {f'the statistics stored in {reference}' if stored else theirs.description}")
        announce("\n".join(read + _pairing_note(first, truth, places)))

        measured = MeasuredSet(ours, scorer, store, partners).measure(progress=progress)
        repeats = [MeasuredSet(each, scorer, store).measure(progress=progress).rows for each in others]
        varied = [measured.rows, *repeats] if repeats else []
        scores = scorer.score(measured.measurements._replace(replicates=varied), against)
        if per_image:
            pieces = per_image_csv([Measured({}, measured.measurements)], list(scorer.distances), first.names)
            with atomic(Path(per_image)) as file:
                file.writelines(pieces)
    return {
        **{column: value for name, estimate in scores.items() for column, value in estimate.columns(name).items()},
        "features": scorer.extractor.name,
        "metric": scorer.label,
        "samples": len(first),
        "reference_samples": against.count,
        "too_few": scorer.too_few(len(first), against),
    }
