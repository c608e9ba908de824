"""Opens the model and the images that the commands' shared flags describe."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ddbm_compat
from ddbm_compat.official import FLOWER_PHOTOS
from ddbm_compat.settings import checked, parse_assignments

from ..bridges import make_bridge
from ..denoisers import Model
from ..errors import InputError, require
from ..images.collections import Blanks, Collection, Sketches
from ..images.folders import Folder, find_images
from ..images.pixels import ImageFormat
from ..runtime.devices import pick_device
from ..tiling import tiled
from ..wrapping import model_of
from .flags import READING
from .user_code import find_object

Flags = Mapping[str, Any]
_CHECKPOINT_FLAGS = {"ckpt": "--ckpt", "settings": "--settings", "overrides": "--set", "fused": "--fused"}


def given_settings(flags: Flags) -> dict[str, Any]:
    """The model settings on the command line."""
    bridge = {"bridge": flags["bridge"]} if flags["bridge"] else {}
    return checked(parse_assignments(flags["overrides"]), "--set") | bridge


def open_folder(flags: Flags, path: Path) -> Folder:
    """The examples at `path`, as the data flags describe them."""
    labels = flags["labels"]
    labels = int(labels) if labels and re.fullmatch(r"-?[0-9]+", labels) else labels
    options = {name: flags[name] for name in ("targets", "masks", "limit")}
    return find_images(path, flags["layout"], labels=labels, **options)


def _call_factory(reference: str, device: str) -> Any:
    factory = find_object(reference, "--model")
    if Model in type(factory).__mro__:
        return factory
    require(callable(factory), f"{reference} is neither a model nor a function that makes one")
    signature = inspect.signature(factory)
    arguments = {"device": pick_device(device)} if "device" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError:
        raise InputError(
            f"{reference} must make the model, as sdb.as_model does, with no argument but device"
        ) from None
    return factory(**arguments)


def open_own_model(flags: Flags) -> Model:
    """The model that --model names."""
    reference = flags["model"]
    for name, flag in _CHECKPOINT_FLAGS.items():
        require(not flags.get(name), f"{flag} is for a checkpoint, and --model makes its own model; drop one")
    require(flags.get("precision", "auto") in ("auto", "fp32"), "a --model chooses its own precision")
    made = _call_factory(reference, flags["device"])
    require(callable(made), f"{reference} returned a {type(made).__name__}, not a model; return sdb.as_model(...)")
    bridge = make_bridge(flags["bridge"]) if flags.get("bridge") else None
    model = model_of(made, bridge)
    require(not bridge or bridge.kind == model.bridge.kind, f"{reference} is on the {model.bridge.kind} bridge")
    return model


def open_model(flags: Flags) -> Model:
    """The model of --model or --ckpt, or else the demo."""
    if flags["model"]:
        return open_own_model(flags)
    options = {name: flags[name] for name in ("device", "precision", "fused")}
    return ddbm_compat.load(
        flags["ckpt"] or "demo", settings_file=flags["settings"], **options, **given_settings(flags)
    )


def _built_in(model: Model, count: int) -> Collection:
    loaded = model if isinstance(model, ddbm_compat.Model) else None
    if not model.bridge.pinned and not (loaded and loaded.network.conditioned):
        return Blanks(count)
    takes = loaded.settings.values.get("source", "edges") if loaded else "edges"
    if takes == "faded":
        return find_images(FLOWER_PHOTOS, limit=count)
    require(takes == "edges", f"this model takes {takes}, not the built-in sketches; give it your own images")
    return Sketches(count)


def with_flags(image_format: ImageFormat, flags: Flags) -> ImageFormat:
    """`image_format`, changed as the data flags say."""
    return image_format.changed(flags["size"], flags["value_range"], **{name: flags[name] for name in READING})


def open_model_and_images(flags: Flags, path: Path | None, *, built_in: int) -> tuple[Model, Collection, ImageFormat]:
    """With no `path`, the images are `built_in` drawn ones, or as many as --limit says."""
    for name in ("targets", "masks", "labels", "value_range", *READING):
        require(path or not flags[name], f"--{name.replace('_', '-')} describes your own images, and none were given")
    folder = open_folder(flags, path) if path else None
    model = open_model(flags)
    images = model.examples(folder or _built_in(model, flags["limit"] or built_in))
    if flags["tile"]:
        model = tiled(model, flags["tile"], batch_size=flags["batch_size"])
        require(path or flags["size"], "--tile is for your own images; give some, or a --size for the built-in ones")
    return model, images, with_flags(model.image_format, flags)
