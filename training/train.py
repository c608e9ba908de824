"""Trains a small denoiser on drawn bags or on a folder of pairs, and saves it in DDBM's format with a settings file.

    python training/train.py --out demo_vp.pt

The objective is Eq. 14 of the SDB paper, with the scalings and weight of Eqs. 93 and 94. With `--bridge bbdm` it is
BBDM's own: the absolute error of its `grad` objective, at evenly drawn steps.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from tqdm import trange

from ddbm_compat.precision import pick_precision
from ddbm_compat.settings import settings_path, write_settings
from ddbm_compat.unet.architecture import Architecture
from ddbm_compat.unet.network import UNet
from ddbm_compat.unet.plain import PlainOps
from sdb_sampler import ImageFormat, find_images, keep_freed_memory
from sdb_sampler.bridges import BBDM, BRIDGES, VE, make_bridge
from sdb_sampler.cli.flags import ListOf
from sdb_sampler.images.sketches import draw_pair
from sdb_sampler.scalings import Scalings

TRAINING_SERIES = 1  # The commands draw series 0, so they never meet a training pair.
DRAWN_PAIRS = 10_000
ZERO_AT_START = ("out_layers.3.weight", "proj_out.weight", "out.2.weight")


class InFloat32(TorchFunctionMode):
    """Keeps Muon's products in float32. A CPU without bfloat16 emulates that type ten times more slowly."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.float() if isinstance(result, Tensor) and result.dtype == torch.bfloat16 else result


def initial_weights(architecture: Architecture, device: torch.device) -> dict[str, Tensor]:
    """Convolutions are flattened to matrices, which is what Muon takes."""
    weights = {}
    for key, shape in architecture.shapes().items():
        if len(shape) == 1:
            value = torch.full(shape, float(key.endswith("weight")))
        else:
            fan_in = math.prod(shape[1:])
            value = torch.randn(shape[0], fan_in) * (0 if key.endswith(ZERO_AT_START) else (3 * fan_in) ** -0.5)
        weights[key] = value.to(device).requires_grad_()
    return weights


def noisy_batch(scalings: Scalings, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The network's input, its c_noise, and the output that would make the denoiser exact."""
    bridge = scalings.bridge
    shares = (torch.arange(len(source)) + torch.rand(len(source))) / len(source)
    if isinstance(bridge, VE):  # Uniform times would spend nearly every sample on pure noise.
        shares = shares**4
    times = (bridge.t_min + (bridge.T - bridge.t_min) * shares.double()).tolist()
    if isinstance(bridge, BBDM):
        times = [bridge.step_times[int(share * (bridge.steps - 1e-3))] for share in shares.tolist()]
    table = torch.tensor([(*bridge.at(t), *scalings.at(t)) for t in times], device=source.device)
    alpha, beta, gamma, c_in, c_skip, c_out, c_noise = table.T[..., None, None, None]
    anchor = source + scalings.boot_noise * torch.randn_like(source)
    x = alpha * target + beta * anchor + gamma * torch.randn_like(target)
    return torch.cat([c_in * x, source], 1), c_noise.flatten(), (target - c_skip * x) / c_out


def read_pairs(folder: Path | None, size: int, count: int | None) -> np.ndarray:
    """(pairs, 2, size, size, 3) pixels: the first `count` in `folder`, or else drawn bags."""
    if folder is None:
        return np.array([draw_pair(TRAINING_SERIES, index, (size, size)) for index in range(count or DRAWN_PAIRS)])
    images = find_images(folder, limit=count)
    form = ImageFormat(size=(size, size))
    examples = (images.read(index, form) for index in range(len(images)))
    return np.array([(example.source, example.target) for example in examples])


def train(
    scalings: Scalings, architecture: Architecture, pairs: np.ndarray, steps: int, batch: int, compiled: bool
) -> dict[str, Tensor]:
    """The moving average of the weights, in float16."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    shapes = architecture.shapes()
    weights = initial_weights(architecture, device)
    data = torch.from_numpy(pairs).permute(1, 0, 4, 2, 3).to(device)

    def loss(inputs: Tensor, c_noise: Tensor, wanted: Tensor) -> Tensor:
        unet = UNet({k: w.view(shapes[k]) for k, w in weights.items()}, architecture, ops, device=device)
        error = unet(inputs, unet.condition(c_noise)) - wanted
        return (error.abs() if scalings.formula == "bbdm" else error.square()).mean()

    narrow = pick_precision("auto", device) != "fp32"
    ops = PlainOps(torch.bfloat16 if narrow else torch.float32)
    step_loss: Callable[..., Tensor] = torch.compile(loss) if compiled else loss
    hidden = [key for key, shape in shapes.items() if len(shape) == 4 and min(shape[:2]) >= 32]
    optimisers = [
        torch.optim.Muon([weights[k] for k in hidden], 3e-3, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([w for k, w in weights.items() if k not in hidden], 3e-3, (0.9, 0.99), weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / 50, 1, 1.6 * (1 - step / steps)))
        for each in optimisers
    ]
    average = {key: weight.detach().clone() for key, weight in weights.items()}
    progress = trange(steps, unit="step", mininterval=5)
    recent = 0.0
    for step in progress:
        source, target = data[:, torch.randint(len(pairs), (batch,))] / 127.5 - 1
        value = step_loss(*noisy_batch(scalings, source, target))
        value.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            with nullcontext() if narrow else InFloat32():
                optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        rate = max(0.01, 1 / (step + 1))
        for key, weight in weights.items():
            average[key].lerp_(weight.detach(), rate)
        recent += (value.item() - recent) * rate
        progress.set_postfix(loss=f"{recent:.4f}", refresh=False)
    return {key: weight.view(shapes[key]).half().cpu() for key, weight in average.items()}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The weights file to write.")
@click.option("--bridge", "kind", type=click.Choice(list(BRIDGES)), default="vp")
@click.option("--constant", "constants", type=(str, float), multiple=True, help="A bridge constant: NAME VALUE.")
@click.option("--boot-noise", type=click.FloatRange(0), default=0.0, help="b, added to the bridge's endpoint.")
@click.option("--cov", default=0.0, help="The covariance of source and target in the scalings.")
@click.option("--steps", type=click.IntRange(1), default=4000)
@click.option("--batch-size", type=click.IntRange(1), default=32)
@click.option("--data", type=click.Path(path_type=Path), help="A folder of pairs.  [default: drawn bags]")
@click.option("--source", default="edges", help="A word for what the sources are.")
@click.option("--pairs", type=click.IntRange(1), help=f"How many to use.  [default: all, or {DRAWN_PAIRS} drawn]")
@click.option("--size", type=click.IntRange(8), default=32)
@click.option("--widths", type=ListOf(int), default="32,64,64", help="Channels at each level; the last has attention.")
@click.option("--seed", default=0)
@click.option("--compile/--no-compile", "compiled", default=True, help="Use torch.compile.")
def main(
    out: Path,
    kind: str,
    constants: tuple[tuple[str, float], ...],
    boot_noise: float,
    cov: float,
    steps: int,
    batch_size: int,
    data: Path | None,
    source: str,
    pairs: int | None,
    size: int,
    widths: list[int],
    seed: int,
    compiled: bool,
) -> None:
    if out.exists():
        raise click.ClickException(f"{out} exists already")
    out.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    keep_freed_memory()
    formula = "bbdm" if kind == "bbdm" else "ddbm"
    scalings = Scalings(make_bridge(kind, **dict(constants)), formula, cov=cov, boot_noise=boot_noise)
    architecture = Architecture(widths[0], tuple(widths), depth=1, attention=(len(widths) - 1,))
    torch.save(train(scalings, architecture, read_pairs(data, size, pairs), steps, batch_size, compiled), out)
    settings = {"bridge": kind, **dict(constants), "scalings": formula, "cov": cov}
    settings |= {"objective": "grad"} if kind == "bbdm" else {}
    settings |= {"boot_noise": boot_noise, "size": size, "source": source}
    write_settings(settings_path(out), settings)


if __name__ == "__main__":
    main()
