"""Triton kernels over (batch, pixels, channels) memory.

`sums` is (batch, parts, 2, channels): each part's sum and sum of squares. Adding parts in a fixed order, where atomics
would add them in any order, keeps results repeatable. Channel counts are multiples of the channel block; pixel counts
are free. `*_step` is the distance between two images' vectors, and is 0 when the batch shares one.
"""

import triton
import triton.language as tl


@triton.jit
def finish(
    h: tl.tensor,
    residual: tl.tensor,
    bias: tl.tensor,
    sums: tl.tensor,
    bias_step: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    parts: tl.tensor,
    RESIDUAL: tl.constexpr,
    STORE: tl.constexpr,
    LOOPS: tl.constexpr,
    BP: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """The sums of h + bias + residual, stored back in h if STORE. RESIDUAL: 0 none, 1 same size, 2 half size."""
    blocks = channels // BC
    c = tl.program_id(0) % blocks * BC + tl.arange(0, BC)
    part, n = tl.program_id(0) // blocks, tl.program_id(1).to(tl.int64)
    offset = tl.load(bias + n * bias_step + c)[None, :]
    total, squares = tl.zeros((BP, BC), tl.float32), tl.zeros((BP, BC), tl.float32)
    for i in range(LOOPS):
        p = (part * LOOPS + i) * BP + tl.arange(0, BP)
        live = (p < pixels)[:, None]
        at = (n * pixels + p)[:, None] * channels + c[None, :]
        value = tl.load(h + at, live, 0.0).to(tl.float32) + offset
        if RESIDUAL == 1:
            value += tl.load(residual + at, live, 0.0).to(tl.float32)
        if RESIDUAL == 2:
            q = n * (pixels // 4) + (p // width // 2 * (width // 2) + p % width // 2)
            value += tl.load(residual + q[:, None] * channels + c[None, :], live, 0.0).to(tl.float32)
        if STORE:
            tl.store(h + at, value.to(h.dtype.element_ty), live)
        value = tl.where(live, value, 0.0)
        total += value
        squares += value * value
    row = sums + (n * parts + part) * 2 * channels + c
    tl.store(row, tl.sum(total, 0))
    tl.store(row + channels, tl.sum(squares, 0))


@triton.jit
def _group_sums(
    sums: tl.tensor,
    n: tl.tensor,
    c: tl.tensor,
    live: tl.tensor,
    channels: tl.tensor,
    parts: tl.tensor,
    BG: tl.constexpr,
) -> tuple:
    total, squares = tl.zeros((32, BG), tl.float32), tl.zeros((32, BG), tl.float32)
    for start in range(0, parts, 32):
        part = start + tl.arange(0, 32)
        at = sums + (n * parts + part[:, None]) * 2 * channels + c[None, :]
        mask = (part[:, None] < parts) & live[None, :]
        total += tl.load(at, mask, 0.0)
        squares += tl.load(at + channels, mask, 0.0)
    return tl.sum(total), tl.sum(squares)


@triton.jit
def fold(
    sums_a: tl.tensor,
    sums_b: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    pending: tl.tensor,
    affine: tl.tensor,
    gain_step: tl.tensor,
    pending_step: tl.tensor,
    channels_a: tl.tensor,
    channels_b: tl.tensor,
    parts_a: tl.tensor,
    parts_b: tl.tensor,
    pixels: tl.tensor,
    PENDING: tl.constexpr,
    BG: tl.constexpr,
) -> None:
    """Folds GroupNorm over two sources, its gain and shift, and a pending bias into one scale and offset."""
    group, n = tl.program_id(0), tl.program_id(1).to(tl.int64)
    channels = channels_a + channels_b
    size = channels // tl.num_programs(0)
    c, live = group * size + tl.arange(0, BG), tl.arange(0, BG) < size
    total_a, squares_a = _group_sums(sums_a, n, c, live & (c < channels_a), channels_a, parts_a, BG)
    total_b, squares_b = _group_sums(sums_b, n, c - channels_a, live & (c >= channels_a), channels_b, parts_b, BG)
    mean = (total_a + total_b) / (size * pixels)
    variance = tl.maximum((squares_a + squares_b) / (size * pixels) - mean * mean, 0.0)
    scale = tl.load(gain + n * gain_step + c, live) * tl.rsqrt(variance + 1e-5)
    offset = tl.load(shift + n * gain_step + c, live) - mean * scale
    if PENDING:
        offset += tl.load(pending + n * pending_step + c, live) * scale
    tl.store(affine + n * 2 * channels + c, scale, live)
    tl.store(affine + (n * 2 + 1) * channels + c, offset, live)


@triton.jit
def activate(
    x: tl.tensor,
    affine: tl.tensor,
    out: tl.tensor,
    pooled: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    total: tl.tensor,
    first: tl.tensor,
    SILU: tl.constexpr,
    POOL: tl.constexpr,
    BP: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    """Writes silu(x·scale + offset) into out's channels from `first`. `pixels`, `width` and `total` are out's.

    POOL averages 2×2 blocks of the result into out, and of x itself into `pooled`.
    """
    blocks = channels // BC
    c = tl.program_id(0) % blocks * BC + tl.arange(0, BC)
    p, n = tl.program_id(0) // blocks * BP + tl.arange(0, BP), tl.program_id(1).to(tl.int64)
    live, here = (p < pixels)[:, None], (n * pixels + p)[:, None]
    scale = tl.load(affine + n * 2 * total + first + c)[None, :]
    offset = tl.load(affine + (n * 2 + 1) * total + first + c)[None, :]
    if POOL:
        value, raw = tl.zeros((BP, BC), tl.float32), tl.zeros((BP, BC), tl.float32)
        for k in tl.static_range(4):
            q = n * 4 * pixels + ((p // width * 2 + k // 2) * 2 * width + p % width * 2 + k % 2)
            corner = tl.load(x + q[:, None] * channels + c[None, :], live, 0.0).to(tl.float32)
            raw += 0.25 * corner
            corner = corner * scale + offset
            if SILU:
                corner *= tl.sigmoid(corner)
            value += 0.25 * corner
        tl.store(pooled + here * channels + c[None, :], raw.to(pooled.dtype.element_ty), live)
    else:
        value = tl.load(x + here * channels + c[None, :], live, 0.0).to(tl.float32) * scale + offset
        if SILU:
            value *= tl.sigmoid(value)
    tl.store(out + here * total + first + c[None, :], value.to(out.dtype.element_ty), live)


@triton.jit
def _epilogue(
    product: tl.tensor,
    c: tl.tensor,
    pixel: tl.tensor,
    tile: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    outputs: tl.tensor,
    RESIDUAL: tl.constexpr,
) -> None:
    value = product * tl.load(scale + c)[None, :] + tl.load(bias + c)[None, :]
    at = pixel[:, None] * outputs + c[None, :]
    if RESIDUAL:
        value += tl.load(residual + at).to(tl.float32)
    tl.store(out + at, value.to(out.dtype.element_ty))
    row = sums + tile.to(tl.int64) * 2 * outputs + c
    tl.store(row, tl.sum(value, 0))
    tl.store(row + outputs, tl.sum(value * value, 0))


@triton.jit
def conv3x3(
    x: tl.tensor,
    weight_a: tl.tensor,
    weight_b: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    bias_step: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    RESIDUAL: tl.constexpr,
    BH: tl.constexpr,
    BW: tl.constexpr,
    NA: tl.constexpr,
    NB: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """A 3×3 convolution as an implicit matrix product over tensor descriptors, which read the border as zeros.

    Two accumulators, NA and NB wide, cover widths such as 192 that are no power of two.
    """
    blocks = outputs // (NA + NB)
    first, tile = tl.program_id(0) % blocks * (NA + NB), tl.program_id(0) // blocks
    across, down = width // BW, height // BH
    left, top, n = tile % across * BW, tile // across % down * BH, tile // (across * down)
    product = tl.zeros((BH * BW, NA), tl.float32)
    if NB > 0:
        more = tl.zeros((BH * BW, NB), tl.float32)
    for k in range(9 * (inputs // BK)):
        tap, c = k % 9, k // 9 * BK
        patch = x.load([n, top + tap // 3 - 1, left + tap % 3 - 1, c]).reshape(BH * BW, BK)
        product = tl.dot(patch, weight_a.load([first, tap * inputs + c]).T, product)
        if NB > 0:
            more = tl.dot(patch, weight_b.load([first + NA, tap * inputs + c]).T, more)
    m = tl.arange(0, BH * BW)
    pixel = (n.to(tl.int64) * height + top + m // BW) * width + left + m % BW
    bias += n * bias_step
    _epilogue(product, first + tl.arange(0, NA), pixel, tile, scale, bias, residual, out, sums, outputs, RESIDUAL)
    if NB > 0:
        _epilogue(more, first + NA + tl.arange(0, NB), pixel, tile, scale, bias, residual, out, sums, outputs, RESIDUAL)
