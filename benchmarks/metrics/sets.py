"""Opens the sets of pictures that are scored, or scored against: folders, patterns, .npz files and tensors."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeGuard

import torch

from sdb_sampler.errors import InputError, require
from sdb_sampler.images.archives import Archive
from sdb_sampler.images.collections import Collection, Selection
from sdb_sampler.images.folders import Folder, open_listing
from sdb_sampler.images.in_memory import Images, InMemory
from sdb_sampler.images.listing import list_images
from sdb_sampler.images.names import find_partners, kinds_among, match
from sdb_sampler.runtime.batching import Size
from sdb_sampler.runtime.files import StrPath
from sdb_sampler.values import whole
from sdb_sampler.wording import first_few

from .comparison import FEATURES, Reference
from .features import Inception
from .frechet import Gaussian
from .scorer import Scorer


def is_path(images: object) -> TypeGuard[StrPath]:
    """Whether `images` names files."""
    return isinstance(images, str | PathLike)


def is_archive(images: object) -> bool:
    """Whether `images` names an .npz file."""
    return is_path(images) and Path(images).suffix.lower() == ".npz"


def pictures_in(folder: Folder) -> Folder:
    """A folder's targets, or its images if it has none. It stops where those are plainly of several kinds."""
    listing = folder.listing
    if listing.whole_folder and not folder.has_targets and (kinds := kinds_among(list(listing.files))):
        choice = f"choose one with a pattern such as '{listing.root / f'*{kinds[0]}.*'}'"
        everything = f"or take all with '{listing.root / '**' / '*'}'"
        raise InputError(f"{listing} mixes kinds of picture ({first_few(kinds)}); {choice}, {everything}")
    return replace(folder, pictures_only=True)


def open_pictures(
    images: Images,
    layout: str | None,
    *,
    pixel_range: tuple[float, float],
    rounded: bool = False,
    limit: int | None = None,
) -> Collection:
    """The first `limit` pictures. `layout` is None for samples, which are never pairs.

    Float tensors are in `pixel_range`, and with `rounded` are cut to 8 bits as saving would cut them.
    """
    require(limit is None or whole(limit, "the limit") > 0, f"the limit must be at least 1, not {limit}")
    if is_path(images):
        if is_archive(images):
            return Archive(Path(images), limit)
        listing = list_images(Path(images), samples=layout is None)
        return pictures_in(open_listing(listing, layout or "single", limit=limit))
    if not isinstance(images, Collection):
        images = InMemory(images, pixel_range=pixel_range, rounded=rounded)
    return Selection(images, range(limit)) if limit and limit < len(images) else images


def places_by_name(images: Collection, others: Collection) -> list[int] | None:
    """Each image's place among `others`, if every one has a partner there. Images in memory go by their order."""
    if isinstance(images, InMemory) or isinstance(others, InMemory):
        unordered = any(isinstance(each, Archive) and not each.named for each in (images, others))
        return list(range(len(images))) if len(images) == len(others) and not unordered else None
    if not (images.named and others.named):
        return None
    partners = find_partners(images.names, others.names)
    places = {name: place for place, name in enumerate(others.names)}
    return [places[partners[name]] for name in images.names] if len(partners) == len(images) else None


def require_places(images: Collection, others: Collection) -> list[int]:
    """`places_by_name`, or an error that says why there are none."""
    if (places := places_by_name(images, others)) is not None:
        return places
    for each in (images, others):
        if isinstance(each, Archive) and not each.named:
            raise InputError(
                f"{each.path} holds no file names, and the order of such archives is unreliable; pair by folder"
            )
    if images.named and others.named:
        match(images.names, others.names, f"image in {getattr(others, 'listing', 'the other set')}", both_ways=False)
    raise InputError(f"images without names pair by their order, and there are {len(images):,} and {len(others):,}")


def panels(wide: Size, narrow: Size) -> int:
    """How many images of the shape `narrow` lie side by side in the shape `wide`; 1 if they do not."""
    count, rest = divmod(wide[0] * narrow[1], wide[1] * narrow[0])
    return 1 if rest or not count else count


def stored_reference(images: Collection, scorer: Scorer) -> Reference | None:
    """An archive's `mu` and `sigma`, if they are what `scorer` would compute."""
    if not (isinstance(images, Archive) and {"mu", "sigma"} <= images.headers.keys()):
        return None
    extractor = scorer.extractor
    usable = isinstance(extractor, Inception) and extractor.official and extractor.protocol == "ddbm"
    if not usable or {"kid", "fid_ecsi"} & scorer.metrics.keys() or len(images) < images.stored_count:
        require(len(images), f"{images.path} holds only statistics, which serve FID under the ddbm protocol alone")
        return None
    mean, covariance = (torch.from_numpy(images.array(name)).double() for name in ("mu", "sigma"))
    size = extractor.size
    fits = mean.shape == (size,) and covariance.shape == (size, size)
    require(fits, f"mu and sigma in {images.path} are not {size} wide")
    return Reference({FEATURES: Gaussian(mean, covariance)}, len(images) or None)
