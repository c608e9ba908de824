"""Scores samples that any program made: what `sdb-bench score` does."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from sdb_sampler.errors import InputError, require
from sdb_sampler.images.folders import StrPath
from sdb_sampler.images.listing import match
from sdb_sampler.images.pixels import ImageFormat
from sdb_sampler.runtime.progress import bar

from .metrics.rows import Parked
from .metrics.scorer import FEATURES, Scorer
from .metrics.sets import BLOCK, ImageSet
from .metrics.statistics import Blocks, average_feature_distance


def _partners(samples: ImageSet, other: ImageSet) -> list[int]:
    """Each sample's place in `other`, by name. `1`, `1_AB` and `1_normal` are one name where that is not ambiguous."""
    if samples.names is None or other.names is None:
        unnamed = other.path if samples.names else samples.path
        raise InputError(f"{unnamed} holds no file names, and the order of such archives is unreliable; pair by folder")
    places = {name: place for place, name in enumerate(other.names)}
    short = {re.sub(r"_(AB|normal)$", "", name): place for name, place in places.items()}
    aliases = {name + tail: place for name, place in short.items() for tail in ("", "_AB", "_normal")}
    return match(samples.names, aliases | places, f"image in {other.path}", both_ways=False)


def _format(
    samples: ImageSet, scorer: Scorer, size: tuple[int, int] | None, value_range: tuple[float, float] | None
) -> ImageFormat:
    """The samples' own size and channels. Grey counts as RGB, and alpha as a channel only if it can hold data."""
    pixels, has_alpha = samples.first()
    as_data = has_alpha and scorer.extractor.any_channels and pixels[..., -1].min() < np.iinfo(pixels.dtype).max
    channels = pixels.shape[2] - (has_alpha and not as_data)
    form = ImageFormat(3 if channels == 1 else channels, size, value_range=value_range)
    if size:
        return form
    sizes = samples.sizes(form)
    require(len(sizes) == 1, f"the samples in {samples.path} come in {len(sizes)} sizes; give --size")
    return replace(form, size=(pixels.shape[1], pixels.shape[0]))


def score(
    samples: StrPath | Sequence[StrPath],
    reference: StrPath,
    scorer: Scorer,
    *,
    layout: str = "auto",
    size: tuple[int, int] | None = None,
    value_range: tuple[float, float] | None = None,
    limit: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Scores the first set of `samples`. Further sets are more samples of the same sources, for AFD.

    `layout` is the reference's, which is resized to the samples' size.
    """
    paths = [samples] if isinstance(samples, str | PathLike) else samples
    first, *others = (ImageSet(Path(path), "single", limit) for path in paths)
    require(bool(others) == ("afd" in scorer.metrics), "AFD, and only AFD, takes --samples once for each replicate")
    truth = ImageSet(Path(reference), layout, limit)
    form = _format(first, scorer, size, value_range)
    scorer.check(form, first.count, has_pairs=True)
    pairing = _partners(first, truth) if scorer.paired else None
    orders = [_partners(first, other) for other in others]
    paired = first.names is not None and first.names == truth.names
    stored = truth.stored_reference(scorer)
    for each in [first] * bool(size) + others + [truth] * (not stored):
        each.check(form)

    with ExitStack() as stack:

        def park(blocks: Blocks, count: int) -> Parked:
            return stack.enter_context(Parked(bar("Measuring", progress, blocks, -(-count // BLOCK), leave=False)))

        def features(images: ImageSet, order: list[int] | None = None) -> Parked:
            return park(map(scorer.extractor, images.levels(form, order)), images.count)

        rows = {FEATURES: features(first)}
        for name, distance in scorer.paired.items():
            rows[name] = park(map(distance, first.levels(form), truth.levels(form, pairing)), first.count)
        against = stored or scorer.reference(features(truth).__iter__, truth.count, paired=paired)
        scores = scorer.score(rows.__getitem__, first.count, against)
        if others:
            scores["afd"] = average_feature_distance([rows[FEATURES], *map(features, others, orders)])
    about = {"features": scorer.extractor.name, "metric": scorer.extractor.label, "samples": first.count}
    return scores | about | {"reference_samples": against.count, "too_few": scorer.too_few(first.count, against)}
