"""Compares the fused path with the plain operations on this machine's GPU.

It runs as a program of its own, because a faulty kernel can kill its process or leave its CUDA context unusable.
It reads a `Case` as JSON, and exits with 0 if the two agree. Otherwise its last line of errors says why.
"""

import sys

import torch

from sdb_sampler.runtime.devices import exact_and_repeatable
from sdb_sampler.runtime.memory import is_out_of_memory

from ..network import UNet
from ..plain import PlainOps
from ..seeded import seeded_weights
from .graphs import Graphed
from .verdicts import OUT_OF_MEMORY, Case

# Each path may be 3e-3 from float32 in float16, and ten times that in bfloat16.
_TOLERANCES = {"float16": 6e-3, "bfloat16": 6e-2}
_C_NOISES = (-173.25, -900.0)  # The second call replays the graph on new inputs.


@torch.no_grad()
def _worst_error(case: Case, plain: UNet, batch: int, device: torch.device) -> float:
    """The relative distance between the two paths, on the image where it is largest."""
    from .fused import FusedOps

    fused = Graphed(plain.over(FusedOps(plain.ops.dtype)))
    generator = torch.Generator().manual_seed(0)
    classes = case.architecture.classes
    labels = torch.randint(classes, (batch,), generator=generator).to(device) if classes else None
    errors = []
    for c_noise in _C_NOISES:
        x = torch.randn(batch, case.architecture.inputs, case.height, case.width, generator=generator).to(device)
        conditioning = plain.condition(torch.tensor(c_noise, device=device), labels)
        expected = plain(x, conditioning).flatten(1)
        errors.append((fused(x, conditioning).flatten(1) - expected).norm(dim=1) / expected.norm(dim=1))
    return float(torch.cat(errors).max())


def _compare(case: Case, batch: int, device: torch.device) -> float:
    """At `batch` or, as a run would, at the first half of it that fits."""
    ops = PlainOps(getattr(torch, case.dtype))
    plain = UNet(seeded_weights(case.architecture), case.architecture, ops, head_width=case.head_width, device=device)
    while True:
        try:
            with exact_and_repeatable(device):
                return _worst_error(case, plain, batch, device)
        except Exception as error:
            if batch == 1 or not is_out_of_memory(error):
                raise
        batch //= 2


def main(case: Case, batch: int, device: torch.device) -> int | str:
    """The exit status, or what is wrong."""
    try:
        error = _compare(case, batch, device)
    except Exception as failure:
        if not is_out_of_memory(failure):
            return f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]}"
        print("the device is short of memory", file=sys.stderr)
        return OUT_OF_MEMORY
    return 0 if error <= _TOLERANCES[case.dtype] else f"its result differs by {error:.2g}"


if __name__ == "__main__":
    sys.exit(main(Case.from_json(sys.argv[1]), int(sys.argv[2]), torch.device(sys.argv[3])))
