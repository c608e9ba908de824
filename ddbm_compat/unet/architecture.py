"""The shape of an ADM U-Net: its layers, the keys they own, and how to read both off a state dict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from sdb_sampler.errors import InputError, require
from sdb_sampler.wording import first_few

GROUPS = 32
Kind = Literal["res", "down", "up", "attention", "conv-down", "conv-up"]


class Layer(NamedTuple):
    kind: Kind
    key: str
    inputs: int
    outputs: int


Stage = list[Layer]


@dataclass(frozen=True)
class Architecture:
    width: int  # Of the time embedding's input.
    widths: tuple[int, ...]  # Channels at each level, from full resolution down.
    depth: int
    attention: tuple[int, ...]  # The levels that have it.
    inputs: int = 6
    outputs: int = 3
    classes: int = 0
    scale_shift: bool = True  # The time scales and shifts a normalisation; otherwise it is added before it.
    residual_resampling: bool = True

    @property
    def stride(self) -> int:
        return 2 ** (len(self.widths) - 1)

    @property
    def conditioned(self) -> bool:
        return self.inputs == 2 * self.outputs

    @cached_property
    def stages(self) -> tuple[list[Stage], Stage, list[Stage]]:
        """The encoder after its stem, the middle, and the decoder."""

        def stage(prefix: str, inputs: int, outputs: int, kinds: Sequence[Kind]) -> Stage:
            return [Layer(kind, f"{prefix}.{j}", outputs if j else inputs, outputs) for j, kind in enumerate(kinds)]

        def block(level: int) -> list[Kind]:
            return ["res", "attention"] if level in self.attention else ["res"]

        encoder: list[Stage] = []
        decoder: list[Stage] = []
        down: Kind = "down" if self.residual_resampling else "conv-down"
        up: Kind = "up" if self.residual_resampling else "conv-up"
        skips = [self.widths[0]]
        for level, width in enumerate(self.widths):
            for kinds in [block(level)] * self.depth + [[down]] * (level < len(self.widths) - 1):
                encoder.append(stage(f"input_blocks.{len(encoder) + 1}", skips[-1], width, kinds))
                skips.append(width)
        carried = skips[-1]
        middle = stage("middle_block", carried, carried, ["res", "attention", "res"])
        for level, width in reversed(list(enumerate(self.widths))):
            for i in range(self.depth + 1):
                kinds = block(level) + [up] * (level > 0 and i == self.depth)
                decoder.append(stage(f"output_blocks.{len(decoder)}", carried + skips.pop(), width, kinds))
                carried = width
        return encoder, middle, decoder

    @property
    def layers(self) -> list[Layer]:
        encoder, middle, decoder = self.stages
        return [layer for stage in (*encoder, middle, *decoder) for layer in stage]

    @property
    def attention_widths(self) -> set[int]:
        return {layer.outputs for layer in self.layers if layer.kind == "attention"}

    def largest_map(self, height: int, width: int) -> int:
        """The most elements that any tensor holds for one image."""
        pixels = height * width
        largest = 0
        for kind, _, inputs, outputs in self.layers:
            largest = max(largest, pixels * inputs * (3 if kind == "attention" else 1))
            pixels = pixels * 4 if kind.endswith("up") else pixels // 4 if kind.endswith("down") else pixels
            largest = max(largest, pixels * outputs)
        return largest

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every key and shape, as DDBM saves them."""
        time = 4 * self.width
        weights: dict[str, tuple[int, ...]] = {
            "time_embed.0": (time, self.width),
            "time_embed.2": (time, time),
            "input_blocks.0.0": (self.widths[0], self.inputs, 3, 3),
        }
        for kind, key, i, o in self.layers:
            parts: dict[str, tuple[int, ...]]
            if kind == "attention":
                parts = {"norm": (i,), "qkv": (3 * i, i, 1, 1), "proj_out": (i, i, 1, 1)}
            elif kind in RESAMPLERS:
                parts = {RESAMPLERS[kind]: (o, i, 3, 3)}
            else:
                parts = {
                    "in_layers.0": (i,),
                    "in_layers.2": (o, i, 3, 3),
                    "emb_layers.1": (2 * o if self.scale_shift else o, time),
                    "out_layers.0": (o,),
                    "out_layers.3": (o, o, 3, 3),
                    **({"skip_connection": (o, i, 1, 1)} if i != o else {}),
                }
            weights |= {f"{key}.{part}": shape for part, shape in parts.items()}
        weights |= {"out.0": (self.widths[0],), "out.2": (self.outputs, self.widths[0], 3, 3)}
        shapes: dict[str, tuple[int, ...]] = {"label_emb.weight": (self.classes, time)} if self.classes else {}
        for key, shape in weights.items():
            shapes |= {f"{key}.weight": shape, f"{key}.bias": shape[:1]}
        return shapes

    def __str__(self) -> str:
        return (
            f"ADM U-Net, widths {'-'.join(map(str, self.widths))}, {self.depth} blocks a level, "
            f"attention at levels {list(self.attention)}, {self.inputs} channels in and {self.outputs} out"
            + (f", {self.classes} classes" if self.classes else "")
        )


RESAMPLERS = {"conv-down": "op", "conv-up": "conv"}


def _guess(shapes: Mapping[str, tuple[int, ...]]) -> Architecture:
    def blocks(pattern: str) -> list[int]:
        return sorted({int(found[1]) for key in shapes if (found := re.match(pattern, key))})

    # Only the decoder marks where a level ends: its last block there holds an upsampler.
    upsamplers = blocks(r"output_blocks\.(\d+)\.[12]\.(?:in_layers|conv)\.")
    depth = upsamplers[0] if upsamplers else max(blocks(r"output_blocks\.(\d+)\."), default=0)
    firsts = [1 + level * (depth + 1) for level in range(len(upsamplers) + 1)]
    attending = blocks(r"input_blocks\.(\d+)\.1\.qkv\.")
    widths = tuple(shapes[f"input_blocks.{first}.0.in_layers.2.weight"][0] for first in firsts)
    return Architecture(
        width=shapes["time_embed.0.weight"][1],
        widths=widths,
        depth=depth,
        attention=tuple(level for level, first in enumerate(firsts) if first in attending),
        inputs=shapes["input_blocks.0.0.weight"][1],
        outputs=shapes["out.2.weight"][0],
        classes=shapes.get("label_emb.weight", (0,))[0],
        scale_shift=shapes["input_blocks.1.0.emb_layers.1.weight"][0] == 2 * widths[0],
        residual_resampling=not blocks(r"input_blocks\.(\d+)\.0\.op\."),
    )


def infer(shapes: Mapping[str, tuple[int, ...]]) -> Architecture:
    """The architecture that has exactly these keys and shapes."""
    require(any(key.startswith("input_blocks.") for key in shapes), "it does not hold the ADM U-Net that DDBM uses")
    try:
        found = _guess(shapes)
    except KeyError as error:
        raise InputError(f"it lacks the key {error.args[0]}") from None
    except IndexError:
        raise InputError("its tensors do not have the shapes of an ADM U-Net") from None
    expected = found.shapes()
    missing = [key for key in expected if key not in shapes]
    extra = [key for key in shapes if key not in expected]
    require(not missing, f"it lacks the key {first_few(missing)}")
    require(not extra, f"it has keys that the ADM U-Net does not: {first_few(extra)}")
    for key, shape in expected.items():
        fits = shapes[key] == shape or (shape[2:] == (1, 1) and shapes[key] == shape[:3])
        require(fits, f"{key} has shape {shapes[key]} where {shape} belongs")
    require(all(width % GROUPS == 0 for width in found.widths), f"its widths are not multiples of {GROUPS}")
    require(
        found.conditioned or found.inputs == found.outputs,
        f"it maps {found.inputs} channels to {found.outputs}; a bridge's source and target have equally many",
    )
    return found
