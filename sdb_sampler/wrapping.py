"""Any callable or `nn.Module` as a model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from .bridges import Bridge, Training
from .denoisers import Denoiser, Latent, Model, Range
from .errors import InputError, require
from .images.collections import Collection
from .images.pixels import ImageFormat
from .runtime.devices import pick_device
from .samplers.options import OPTIONS
from .scalings import Scalings
from .values import whole
from .wording import counted

T = TypeVar("T")


def _modules(*parts: object) -> list[torch.nn.Module]:
    """Those of `parts` that are modules, or methods of one."""
    owners = (getattr(part, "__self__", part) for part in parts)
    return list(dict.fromkeys(owner for owner in owners if isinstance(owner, torch.nn.Module)))


def _evaluating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function` with dropout and batch statistics off during each call, and as they were after it."""
    modules = _modules(function)

    def call(*arguments: Any, **keywords: Any) -> Tensor:
        training = [part for module in modules for part in module.modules() if part.training]
        for part in training:
            part.training = False
        try:
            return function(*arguments, **keywords)
        finally:
            for part in training:
                part.training = True

    return call if modules else function


def _weights_digest(modules: Sequence[torch.nn.Module]) -> str:
    content = hashlib.sha256()
    for module in modules:
        for tensor in chain(module.parameters(), module.buffers()):
            content.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return content.hexdigest()


def _attribute(owner: object, name: str, kind: type[T]) -> T | None:
    """An attribute of the contract, if `owner` has it, and has not used the name for something else."""
    value = getattr(owner, name, None)
    return value if isinstance(value, kind) else None


def _own_bridge(denoiser: object) -> Bridge | None:
    bridge = getattr(denoiser, "bridge", None)
    return bridge if isinstance(bridge, Bridge) else None


class WrappedModel(Model):
    """What `as_model` returns. What it is not told, it takes from the denoiser, which may wrap a loaded model."""

    def __init__(
        self,
        denoiser: Denoiser,
        bridge: Bridge,
        image_format: ImageFormat | None = None,
        *,
        name: str | None = None,
        device: torch.device | None = None,
        batch_size: int | None = None,
        scalings: Scalings | None = None,
        latent: Latent | None = None,
    ) -> None:
        self.denoiser = denoiser
        self.bridge = bridge
        self.scalings = scalings
        own_name = getattr(denoiser, "__name__", type(denoiser).__name__).strip("<_>")
        self.name = name or _attribute(denoiser, "name", str) or own_name
        self._call = _evaluating(denoiser)
        self._batch_size = batch_size
        self._modules = _modules(denoiser, *(latent or ()))
        self._base: Any = denoiser if _own_bridge(denoiser) else None

        declared = image_format or _attribute(denoiser, "image_format", ImageFormat)
        self._pixel_range = declared.pixel_range if declared else getattr(denoiser, "pixel_range", None)
        self.image_format = declared or ImageFormat(pixel_range=self._pixel_range or (-1, 1))
        self.latent = Latent(*map(_evaluating, latent)) if latent else _attribute(denoiser, "latent", Latent)
        for module in self._modules if device else ():
            module.to(device)
        self._device = device
        self.noisy_holes = bool(_attribute(denoiser, "noisy_holes", bool))

    def _weight(self) -> Tensor | None:
        return next((weight for module in self._modules for weight in module.parameters()), None)

    @property
    def device(self) -> torch.device | None:  # type: ignore[override]
        """The one asked for, or else wherever the denoiser is now."""
        device = self._device or getattr(self.denoiser, "device", None) or getattr(self._weight(), "device", None)
        return device and torch.device(device)

    @property
    def pixel_range(self) -> Range | None:
        """None for a bare function that was never given one."""
        return self._pixel_range

    def __call__(self, x: Tensor, t: float, source: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.scalings is None:
            return self._call(x, t, source) if labels is None else self._call(x, t, source, labels=labels)

        def network(inputs: Tensor, c_noise: float) -> Tensor:
            weight = self._weight()
            times = torch.full((len(x),), c_noise, dtype=x.dtype, device=x.device)
            classes = () if labels is None else (labels.to(x.device),)
            output = self._call(inputs if weight is None else inputs.to(weight.dtype), times, *classes)
            require(output.shape == x.shape, f"the network returned shape {tuple(output.shape)} for {tuple(x.shape)}")
            return output

        return self.scalings.denoise(network, x, t, source if self.bridge.pinned else None)

    def record(self) -> dict[str, Any]:
        """The bridge, the scalings, the record of any model inside, and the hash of any module's weights."""
        record = super().record()
        if hasattr(self._base, "record"):
            record |= self._base.record() | {"wrapped": True}
        if self.scalings:
            unused = ("bridge",) if self.scalings.formula == "bbdm" else ("bridge", "objective")
            record["scalings"] = {name: value for name, value in vars(self.scalings).items() if name not in unused}
        if self._modules:
            record["modules_sha256"] = _weights_digest(self._modules)
        return record

    def examples(self, images: Collection) -> Collection:
        """As any model inside takes them."""
        return self._base.examples(images) if hasattr(self._base, "examples") else images

    def batch_size(self, height: int, width: int) -> int:
        """The one asked for, or else that of any model inside."""
        own = getattr(self.denoiser, "batch_size", None)
        return self._batch_size or (own if callable(own) else super().batch_size)(height, width)

    def check_conditions(self, *, masked: bool, labels: Tensor | None) -> None:
        """As any model inside does."""
        if hasattr(self._base, "check_conditions"):
            self._base.check_conditions(masked=masked, labels=labels)

    def __str__(self) -> str:
        space = ", in a latent space" if self.latent else ""
        scalings = f", {self.scalings.formula} scalings" if self.scalings else ""
        channels = counted(self.image_format.channels, "channel")
        return f"Model: {self.name} on {self.device or 'cpu'}\n  {channels}, bridge {self.bridge}{scalings}{space}"


def _bridge_of(denoiser: object, bridge: Bridge | None) -> Bridge:
    """The denoiser's own bridge where that is the one asked for, since it knows how the model was trained."""
    require(callable(denoiser), f"a model must be callable as (x_t, t, source), and a {type(denoiser).__name__} is not")
    own = _own_bridge(denoiser)
    found = own if bridge is None or (own and own == bridge and own.training) else bridge
    if not isinstance(found, Bridge):
        raise InputError("nothing says which bridge the denoiser is for; use sdb.as_model(denoiser, sdb.VP(), ...)")
    return found


def as_model(
    denoiser: Denoiser,
    bridge: Bridge | None = None,
    *,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    pixel_range: Range | None = None,
    scalings: str | Scalings | None = None,
    boot_noise: float | None = None,
    encode: Callable[[Tensor], Tensor] | None = None,
    decode: Callable[[Tensor], Tensor] | None = None,
    name: str | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
) -> Model:
    """Makes `denoiser(x_t, t, source)`, an estimate of x_0, a model that every function takes.

    `size` (a side, or width and height), `channels` (3) and `pixel_range` (−1 to 1) describe its images. `boot_noise`
    is what it was trained with. A module runs in evaluation mode, and is moved to `device` if one is given.

    With `scalings`, such as "ddbm", `denoiser` is the raw network F(inputs, c_noise): `inputs` is c_in·x_t and the
    source along the channels, and `c_noise` has shape (batch,). With `encode` and `decode` the bridge runs between the
    images' codes, where nothing is clamped.
    """
    bridge = _bridge_of(denoiser, bridge)
    require((encode is None) == (decode is None), "a latent bridge needs both encode and decode")
    require(batch_size is None or whole(batch_size, "the batch size") > 0, "the batch size must be at least 1")
    if isinstance(scalings, str):
        scalings = Scalings(bridge, scalings, boot_noise=boot_noise or 0.0)
    if scalings:
        require(scalings.bridge == bridge, f"the scalings are for the bridge {scalings.bridge}, not {bridge}")
        require(boot_noise in (None, scalings.boot_noise), "boot_noise differs from that in the scalings")
        boot_noise = scalings.boot_noise
    if boot_noise is not None:
        training = bridge.training or Training()
        bridge = bridge.trained(training._replace(boot_noise=OPTIONS["boot_noise"].check("boot_noise", boot_noise)))

    given: dict[str, Any] = {"channels": channels, "size": size, "pixel_range": pixel_range}
    inherited = WrappedModel(denoiser, bridge).image_format
    image_format = replace(inherited, **{field: value for field, value in given.items() if value is not None})
    if size is not None:
        bridge = bridge.trained((bridge.training or Training())._replace(size=image_format.size))
    return WrappedModel(
        denoiser,
        bridge,
        image_format,
        name=name,
        device=None if device is None else pick_device(device),
        batch_size=batch_size,
        scalings=scalings,
        latent=Latent(encode, decode) if encode is not None and decode is not None else None,
    )


def model_of(denoiser: Denoiser, bridge: Bridge | None = None) -> Model:
    """`denoiser` itself if it is a `Model`. Anything else is wrapped, on `bridge` unless it has its own."""
    if Model in type(denoiser).__mro__:
        return cast(Model, denoiser)
    return WrappedModel(denoiser, _bridge_of(denoiser, _own_bridge(denoiser) or bridge))
