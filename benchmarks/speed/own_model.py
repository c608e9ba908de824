"""Times a user's own model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from sdb_sampler.denoisers import Model
from sdb_sampler.errors import InputError
from sdb_sampler.runtime.memory import is_out_of_memory
from sdb_sampler.sampling import sample

from .timing import steady_seconds


@torch.no_grad()
def time_model(model: Model, batches: Sequence[int] | None, nfe: int, seconds: float) -> Iterator[dict[str, Any]]:
    """A row for each batch that fits, with the rate of whole runs of the model's default sampler."""
    image_format = model.image_format
    if image_format.size is None:
        raise InputError("timing a model needs its size; give one to sdb.as_model")
    width, height = image_format.size
    plan = model.make_plan(nfe=nfe)
    for batch in sorted(batches or {1, model.batch_size(height, width)}):
        shape = (batch, image_format.channels, height, width)
        source = torch.from_numpy(np.random.default_rng(0).uniform(*image_format.pixel_range, shape)).float()
        work = partial(sample, plan, model, source, keys=range(batch))
        try:
            device = work().device
            rate = batch / steady_seconds(work, device, seconds)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return
        yield {
            "layout": model.name,
            "variant": "own",
            "batch": batch,
            "calls_per_s": rate * plan.nfe,
            "images_per_s": rate,
        }
