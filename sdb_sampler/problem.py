"""A batch of sources on a model, checked and ready for any plan."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from .denoisers import Denoiser, Model, Range
from .errors import InputError, require
from .loop import Frame, run
from .plan import Plan
from .values import plain

# Noise in a source, as I2SB's inpainting has, passes these. Levels from 0 to 255, or ImageNet's normalisation, do not.
_MOST_EXCESS = 3.0  # Of any value beyond the pixel range, in widths of that range.
_MOST_MEAN_EXCESS = 0.11


def _check_source(source: Tensor, pixel_range: Range | None) -> None:
    require(isinstance(source, Tensor), f"the source must be a tensor, not {type(source).__name__}; see sdb.translate")
    require(source.is_floating_point(), f"the source must be floats in the model's pixel range, not {source.dtype}")
    require(source.dim() and source.numel(), "the source must be a batch of at least one image")
    values = source.detach().float()
    least, most = map(float, values.aminmax())
    require(math.isfinite(most - least), "the source holds values that are not finite")
    if pixel_range and (least < pixel_range[0] or most > pixel_range[1]):
        black, white = pixel_range
        excess = (values - values.clamp(black, white)).abs() / (white - black)
        if excess.max() > _MOST_EXCESS or excess.mean() > _MOST_MEAN_EXCESS:
            found = f"the source runs from {least:g} to {most:g}"
            raise InputError(f"{found}, far outside the model's pixel range of {black:g} to {white:g}")


def _checked_mask(mask: Tensor, source: Tensor) -> Tensor:
    mask = torch.as_tensor(mask).to(source)
    shape = (1,) * (source.dim() - mask.dim()) + tuple(mask.shape)
    broadcasts = len(shape) == source.dim() and all(n in (1, m) for n, m in zip(shape, source.shape, strict=True))
    covers = source.dim() != 4 or shape[2:] == source.shape[2:]
    ambiguous = source.dim() == 4 and mask.dim() == 3 and len(mask) > 1  # One for each image, or for each channel?
    require(
        broadcasts and covers and not ambiguous,
        f"a mask of shape {tuple(mask.shape)} does not fit {tuple(source.shape)}; give (batch or 1, 1, height, width)",
    )
    require(((mask >= 0) & (mask <= 1)).all(), "a mask runs from 0 (keep) to 1 (generate); divide one of 0/255 by 255")
    return mask


def _checked_labels(labels: Tensor, count: int) -> Tensor:
    labels = torch.as_tensor(labels)
    require(not labels.is_floating_point(), f"labels must be whole numbers, not {labels.dtype}")
    require(labels.shape in ((), (1,), (count,)), f"there must be one label for each image, not {tuple(labels.shape)}")
    return labels.long().expand(count)


class Problem:
    """`source` is where the bridge ends: the images on the model's device, or their codes if the model is latent."""

    def __init__(
        self,
        model: Model,
        images: Tensor,
        *,
        clamp: Range | None = None,
        mask: Tensor | None = None,
        labels: Tensor | None = None,
        gradients: bool = False,
    ) -> None:
        _check_source(images, model.pixel_range if model.bridge.pinned else None)
        require(mask is None or not model.latent, "a mask is in pixels, and this model's bridge is in a latent space")
        images = images.to(model.device or images.device, torch.promote_types(images.dtype, torch.float32))
        self._model = model
        self._shape = images.shape
        self._clamp = plain(clamp) or model.pixel_range
        self._mask = None if mask is None else _checked_mask(mask, images)
        self._labels = None if labels is None else _checked_labels(labels, len(images)).to(images.device)
        self._grad_mode = torch.enable_grad if gradients else torch.no_grad
        self.noisy_holes = model.noisy_holes and mask is not None
        model.check_conditions(masked=mask is not None, labels=self._labels)
        with self._grad_mode():
            self.source = model.latent.encode(images).to(images.dtype) if model.latent else images

    def denoise(self, x: Tensor, t: float, source: Tensor) -> Tensor:
        """The model's estimate, clamped, with the source kept where the mask is 0."""
        labels = {} if self._labels is None else {"labels": self._labels}
        estimate = self._model(x, t, source, **labels)
        require(isinstance(estimate, Tensor), f"the denoiser returned a {type(estimate).__name__}, not a tensor")
        require(estimate.shape == x.shape, f"the denoiser returned shape {tuple(estimate.shape)} for {tuple(x.shape)}")
        estimate = estimate.to(x)
        if self._clamp and not self._model.latent:
            # Adding 0·∞ = NaN keeps an overflow from passing as a saturated pixel.
            estimate = estimate.clamp(*self._clamp).addcmul_(estimate, estimate.new_zeros(()))
        return estimate if self._mask is None else torch.lerp(source, estimate, self._mask)

    def with_kept_pixels(self, state: Tensor) -> Tensor:
        """`state`, with exactly the source where the mask is 0."""
        return state if self._mask is None else torch.where(self._mask == 0, self.source, state)

    def fit(self, plan: Plan) -> Plan:
        """The plan as it runs on this model and these images."""
        plan = plan.on(self._model.bridge)
        if self.noisy_holes and not plan.boot_noise:  # So that runs under different seeds are known to differ.
            plan = replace(plan.for_size((self._shape[3], self._shape[2])), boot_noise=1.0)
        return plan.for_size((self._shape[3], self._shape[2])) if len(self._shape) == 4 else plan

    def anchor(self, boot_noise: float, noise: Callable[[int], Tensor]) -> Tensor:
        """Where the updates take the bridge to end: the source with its boot noise, or with noise in its holes."""
        if self.noisy_holes:
            assert self._mask is not None
            return torch.lerp(self.source, noise(0), self._mask)
        return self.source + boot_noise * noise(0) if boot_noise else self.source

    def shown(self, anchor: Tensor) -> Tensor:
        """The source as the network sees it: without boot noise, but with any noise in its holes."""
        return anchor if self.noisy_holes else self.source

    def frames(self, plan: Plan, noise: Callable[[int], Tensor], denoise: Denoiser | None = None) -> Iterator[Frame]:
        """Runs `plan`. Some samplers end above t = 0, so the last state has its kept pixels put back."""
        plan = self.fit(plan)

        @self._grad_mode()
        def frames() -> Iterator[Frame]:
            anchor = self.anchor(plan.boot_noise, noise)
            for call, frame in enumerate(run(plan, denoise or self.denoise, self.shown(anchor), anchor, noise), 1):
                yield frame._replace(result=self.with_kept_pixels(frame.result)) if call == plan.nfe else frame

        return frames()

    def picture(self, state: Tensor) -> Tensor:
        """A state as images, unclamped."""
        if not self._model.latent:
            return state
        with self._grad_mode():
            images = self._model.latent.decode(state).to(state.dtype)
        require(images.shape == self._shape, f"decode returned shape {tuple(images.shape)} for {tuple(self._shape)}")
        return images

    def samples(self, frames: Iterator[Frame]) -> Tensor:
        """The last state, which must be finite, as clamped images."""
        images = self.picture(deque(frames, maxlen=1)[0].result)
        finite = torch.stack(images.detach().aminmax()).isfinite().all()  # In one pass, as a NaN spreads to both.
        require(finite, "the samples are not finite; check the model's settings, or try precision fp32")
        with self._grad_mode():
            return images.clamp(*self._clamp) if self._clamp else images
