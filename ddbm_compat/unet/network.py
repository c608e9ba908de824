"""The ADM U-Net's structure, written once over a set of operations."""

import copy
import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .architecture import RESAMPLERS, Architecture, Layer, Stage
from .plain import Activation, Filter, PlainOps, Resampling

ATTENTION_ORDERS = ("qkv-first", "heads-first")
_ALIGNMENT = 8  # Tensor cores want channel counts in multiples of this.


def qkv_rows(channels: int, attention_order: str, head_width: int) -> Tensor:
    """The rows of an attention layer's projection, as all its queries, then all its keys, then all its values."""
    rows = torch.arange(3 * channels)
    return rows.view(-1, 3, head_width).transpose(0, 1).flatten() if attention_order == "heads-first" else rows


class UNet:
    """`unet(x, unet.condition(c_noise))` is the network's output in float32.

    Construction is differentiable in `weights`, so training builds one for each step.
    """

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        architecture: Architecture,
        ops: PlainOps,
        *,
        attention_order: str = "qkv-first",
        head_width: int = 64,
        device: torch.device | str = "cpu",
    ) -> None:
        self.architecture = architecture
        self.ops = ops
        self.head_width = head_width
        self.filters: dict[str, Filter] = {}
        # Copies, because a view would keep all of a checkpoint's shared storage in memory.
        self.tensors = {
            key: value.to(device, torch.float32, copy=True) for key, value in weights.items() if value.dim() < 3
        }
        self._residuals = [layer for layer in architecture.layers if layer.kind in ("res", "down", "up")]
        self._padding = -architecture.inputs % _ALIGNMENT

        def weight(key: str) -> Tensor:
            value = weights[f"{key}.weight"].to(device)
            return value if value.dim() == 4 else value[..., None]

        def pack(key: str, resampling: Resampling = "same") -> None:
            self.filters[key] = ops.pack(weight(key), resampling)

        self.filters["stem"] = ops.pack(F.pad(weight("input_blocks.0.0"), (0, 0, 0, 0, 0, self._padding)))
        spare = -architecture.outputs % _ALIGNMENT
        self.filters["head"] = ops.pack(F.pad(weight("out.2"), (0, 0, 0, 0, 0, 0, 0, spare)))
        self.tensors["out.2.bias"] = F.pad(self.tensors["out.2.bias"], (0, spare))
        for kind, key, inputs, outputs in architecture.layers:
            if kind == "attention":
                rows = qkv_rows(inputs, attention_order, head_width).to(device)
                self.filters[f"{key}.qkv"] = ops.pack(weight(f"{key}.qkv")[rows])
                self.tensors[f"{key}.qkv.bias"] = self.tensors[f"{key}.qkv.bias"][rows]
                pack(f"{key}.proj_out")
            elif kind in RESAMPLERS:
                pack(f"{key}.{RESAMPLERS[kind]}", "up" if kind == "conv-up" else "down")
            else:
                pack(f"{key}.in_layers.2", "up" if kind == "up" else "same")
                pack(f"{key}.out_layers.3")
                if inputs != outputs:
                    pack(f"{key}.skip_connection")
                    bias = f"{key}.out_layers.3.bias"
                    self.tensors[bias] = self.tensors[bias] + self.tensors[f"{key}.skip_connection.bias"]
        self._vectors = self._vectors_for(ops)

    def _vectors_for(self, ops: PlainOps) -> dict[str, Tensor]:
        return {key: ops.vector(value) for key, value in self.tensors.items() if value.dim() == 1}

    def over(self, ops: PlainOps) -> "UNet":
        """The same network over other operations, which must be able to take this one's filters."""
        twin = copy.copy(self)
        twin.ops = ops
        twin._vectors = self._vectors_for(ops)
        return twin

    def _affine(self, key: str) -> tuple[Tensor, Tensor]:
        return self._vectors[f"{key}.weight"], self._vectors[f"{key}.bias"]

    def _pair(self, key: str) -> tuple[Tensor, Tensor]:
        return self.tensors[f"{key}.weight"], self.tensors[f"{key}.bias"]

    def condition(self, c_noise: Tensor, labels: Tensor | None = None) -> Tensor:
        """Folds the time, and any class, into each block's first bias and second normalisation.

        A scalar `c_noise` without labels gives one vector for the whole batch; otherwise there is a row an image.
        """
        half = self.architecture.width // 2
        steps = torch.arange(half, dtype=torch.float32, device=c_noise.device)
        angle = c_noise.float()[..., None] * torch.exp(-math.log(10000) * steps / half)
        time = F.silu(F.linear(torch.cat([angle.cos(), angle.sin()], -1), *self._pair("time_embed.0")))
        time = F.linear(time, *self._pair("time_embed.2"))
        time = F.silu(time if labels is None else time + self.tensors["label_emb.weight"][labels])
        folded = []
        for layer in self._residuals:
            signal = F.linear(time, *self._pair(f"{layer.key}.emb_layers.1"))
            if self.architecture.scale_shift:
                scale, offset = signal.chunk(2, -1)
                gain, shift = self._pair(f"{layer.key}.out_layers.0")
                folded += [gain * (1 + scale), shift * (1 + scale) + offset]
            else:
                folded.append(self.tensors[f"{layer.key}.in_layers.2.bias"] + signal)
        return torch.cat(folded, -1)

    def _residual(self, layer: Layer, sources: Sequence[Activation], folded: Tensor) -> Activation:
        ops = self.ops
        key = layer.key
        first = self.filters[f"{key}.in_layers.2"]
        second = self.filters[f"{key}.out_layers.3"]
        if self.architecture.scale_shift:
            bias = self._vectors[f"{key}.in_layers.2.bias"]
            gain, shift = folded.chunk(2, -1)
        else:
            bias = folded
            gain, shift = self._affine(f"{key}.out_layers.0")
        h, raw = ops.norm(sources, *self._affine(f"{key}.in_layers.0"), pool=layer.kind == "down", feeds=first)
        inner = ops.conv(h, first, bias, transient=True)
        del h  # Each of these is a full feature map; freeing them early sets the peak memory.
        h = ops.norm([inner], gain, shift, feeds=second)[0]
        del inner
        bias = self._vectors[f"{key}.out_layers.3.bias"]
        if layer.inputs != layer.outputs:
            return ops.conv_with_skip(h, second, bias, raw, self.filters[f"{key}.skip_connection"])
        return ops.conv(h, second, bias, raw[0] if len(raw) == 1 else torch.cat(raw, 1))

    def _attention(self, key: str, source: Activation) -> Activation:
        batch, channels, height, width = source.values.shape
        h = self.ops.norm([source], *self._affine(f"{key}.norm"), silu=False)[0]
        h = self.ops.linear(h, self.filters[f"{key}.qkv"], self._vectors[f"{key}.qkv.bias"])
        q, k, v = h.permute(0, 2, 3, 1).reshape(batch, height * width, 3, -1, self.head_width).permute(2, 0, 3, 1, 4)
        h = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, height, width, channels)
        kernel = self.filters[f"{key}.proj_out"]
        bias = self._vectors[f"{key}.proj_out.bias"]
        return self.ops.conv(h.permute(0, 3, 1, 2), kernel, bias, source.values)

    def __call__(self, x: Tensor, conditioning: Tensor) -> Tensor:
        sizes = [layer.outputs * (1 + self.architecture.scale_shift) for layer in self._residuals]
        folded = dict(zip(self._residuals, self.ops.vector(conditioning).split(sizes, -1), strict=True))

        def run(stage: Stage, *sources: Activation) -> Activation:
            for layer in stage:
                if layer.kind == "attention":
                    h = self._attention(layer.key, sources[0])
                elif layer.kind in RESAMPLERS:
                    key = f"{layer.key}.{RESAMPLERS[layer.kind]}"
                    h = self.ops.conv(sources[0].values, self.filters[key], self._vectors[f"{key}.bias"])
                else:
                    h = self._residual(layer, sources, folded[layer])
                sources = (h,)
            return h

        encoder, middle, decoder = self.architecture.stages
        x = F.pad(x, (0, 0, 0, 0, 0, self._padding)).to(self.ops.dtype).contiguous(memory_format=self.ops.layout)
        skips = [self.ops.conv(x, self.filters["stem"], self._vectors["input_blocks.0.0.bias"])]
        for stage in encoder:
            skips.append(run(stage, skips[-1]))
        h = run(middle, skips[-1])
        for stage in decoder:
            h = run(stage, h, skips.pop())
        x = self.ops.norm([h], *self._affine("out.0"))[0]
        return self.ops.head(x, self.filters["head"], self.tensors["out.2.bias"])[:, : self.architecture.outputs]
