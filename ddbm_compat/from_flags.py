"""Opens the model and the images that the commands' shared flags describe."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sdb_sampler.errors import require
from sdb_sampler.images.collections import Blanks, Collection, Sketches
from sdb_sampler.images.folders import Folder, find_images
from sdb_sampler.images.pixels import ImageFormat

from .loading import load
from .model import Model
from .settings import checked, parse_assignments

Flags = Mapping[str, Any]


def given_settings(flags: Flags) -> dict[str, Any]:
    bridge = {"bridge": flags["bridge"]} if flags["bridge"] else {}
    return checked(parse_assignments(flags["overrides"]), "--set") | bridge


def open_folder(flags: Flags, path: Path) -> Folder:
    labels = flags["labels"]
    labels = int(labels) if labels and re.fullmatch(r"-?[0-9]+", labels) else labels
    return find_images(
        path, flags["layout"], targets=flags["targets"], masks=flags["masks"], labels=labels, limit=flags["limit"]
    )


def sized(form: ImageFormat, flags: Flags) -> ImageFormat:
    size = None if flags["size"] == "native" else flags["size"] or form.size
    return replace(form, size=size, value_range=flags["value_range"])


def _built_in(model: Model, count: int) -> Collection:
    if not model.bridge.pinned and not model.network.conditioned:
        return Blanks(count)
    takes = model.settings.values.get("source", "edges")
    require(takes == "edges", f"this model takes {takes}, not the built-in sketches; give it your own images")
    return Sketches(count)


def open_model_and_images(flags: Flags, path: Path | None, *, built_in: int) -> tuple[Model, Collection, ImageFormat]:
    """With no `path`, the images are `built_in` drawn ones, or as many as --limit says."""
    for name in ("targets", "masks", "labels", "value_range"):
        require(path or not flags[name], f"--{name.replace('_', '-')} describes your own images, and none were given")
    folder = open_folder(flags, path) if path else None
    options = {name: flags[name] for name in ("device", "precision", "fused")}
    model = load(flags["ckpt"], settings_file=flags["settings"], **options, **given_settings(flags))
    from_i2sb = model.bridge.kind == "i2sb" and not model.network.conditioned
    require(
        not (from_i2sb and flags["masks"]), "--masks fills holes as DBIM does; I2SB needs sources with noise in them"
    )
    labels = [entry.label for entry in folder.entries if entry.label is not None] if folder else []
    model.check_labels(torch.tensor(labels) if labels else None)
    return model, folder or _built_in(model, flags["limit"] or built_in), sized(model.image_format, flags)
