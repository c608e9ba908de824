"""Opens a sweep's reference, in the layout that its files call for."""

from fractions import Fraction
from pathlib import Path

from sdb_sampler.errors import require
from sdb_sampler.images.collections import Collection
from sdb_sampler.images.folders import Folder, layouts_named, open_listing
from sdb_sampler.images.in_memory import Images
from sdb_sampler.images.listing import Listing, list_images
from sdb_sampler.pipeline.dataset import Dataset

from ..metrics.sets import is_archive, is_path, open_pictures, pictures_in

_FLAG = "--reference-layout"


def _layout_like(data: Dataset, listing: Listing) -> str:
    """The layout that was chosen for the data, if the reference's files look like the data's; otherwise `auto`."""
    folder = data.images
    if not isinstance(folder, Folder) or folder.layout_flag or folder.layout == "diode":
        return "auto"
    named = layouts_named(list(listing.files))
    paired = folder.layout.startswith("paired")
    width, height = data.summaries[0].stored_size
    ours = Fraction(width * (2 if paired else 1), height)
    same_shape = Fraction(*listing.peek(next(iter(listing.files.values()))).size) == ours
    if paired:
        return folder.layout if named == {"paired"} or same_shape else "auto"
    return "single" if same_shape and named == layouts_named(folder.names) else "auto"


def open_reference(reference: Images, layout: str | None, data: Dataset) -> Collection:
    """The pictures to score against. With no `layout`, files that look like the data's are read as those were."""
    if is_path(reference) and not is_archive(reference):
        listing = list_images(Path(reference))
        return pictures_in(open_listing(listing, layout or _layout_like(data, listing), layout_flag=_FLAG))
    require(layout is None, f"{_FLAG} is for a folder of images")
    return open_pictures(reference, "auto", pixel_range=data.image_format.pixel_range)
