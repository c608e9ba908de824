"""Draws pairs of a bag's outline and a shaded picture of it. The outline says nothing of colour or pattern."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

_CANVAS = 128
Points = list[tuple[float, float]]


def _body(rng: np.random.Generator, top: float, bottom: float, half_width: float) -> Points:
    """A superellipse, from round to boxy, that tapers towards its top or its base."""
    angle = np.linspace(0, 2 * np.pi, 65)
    power = rng.choice([0.15, 0.3, 0.5, 0.85])
    taper = rng.uniform(-0.15, 0.22)
    x, y = (np.sign(wave) * np.abs(wave) ** power for wave in (np.cos(angle), np.sin(angle)))
    x = 0.5 + half_width * x * (1 + taper * y) / (1 + abs(taper))
    return list(zip(x, (top + bottom) / 2 + (bottom - top) / 2 * y, strict=True))


def _arc(half_width: float, base: float, height: float) -> Points:
    angle = np.linspace(0, np.pi, 25)
    return list(zip(0.5 + half_width * np.cos(angle), base + height * np.sin(angle), strict=True))


def _box(half_width: float, top: float, bottom: float) -> Points:
    left = 0.5 - half_width
    right = 0.5 + half_width
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]


def _colour(rng: np.random.Generator) -> np.ndarray:
    return 255 * np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.35, 0.95), rng.uniform(0.4, 0.95)))


def _cloth(rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Plain, striped, checked or two-tone cloth."""
    main = _colour(rng)
    other = _colour(rng) if rng.random() < 0.4 else 0.45 * main + 0.55 * 240
    frequency = rng.uniform(4, 5.5)
    phase = rng.random()
    across, down = ((axis * frequency + phase) % 1 < 0.5 for axis in (x, y))
    patterns = [x < 0, across, down, across & down, y > rng.uniform(0.6, 0.75)]
    return np.where(patterns[rng.choice(5, p=[0.45, 0.15, 0.15, 0.1, 0.15])][..., None], other, main)


def draw_pair(seed: int, index: int, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Pair number `index` of the series `seed`, as (height, width, 3) uint8; `size` is (width, height)."""
    rng = np.random.default_rng([seed, index])
    top = rng.uniform(0.28, 0.46)
    bottom = rng.uniform(0.8, 0.95)
    half_width = rng.uniform(0.3, 0.46)
    body = _body(rng, top, bottom, half_width)
    handle = _arc(half_width * rng.uniform(0.35, 0.65), top + 0.08, -rng.uniform(0.6, 1.0) * (top + 0.03))
    depth = (bottom - top) * rng.uniform(0.4, 0.6)
    flap = _arc(half_width * 0.95, top, depth)
    pocket = _box(half_width * rng.uniform(0.35, 0.55), top + depth * 0.8, bottom - 0.09)
    panel = [flap, pocket, []][rng.integers(3)]

    def mask(points: Points, line: int = 0) -> np.ndarray:
        image = Image.new("L", (_CANVAS, _CANVAS))
        scaled = [(_CANVAS * px, _CANVAS * py) for px, py in points]
        if points and line:
            ImageDraw.Draw(image).line(scaled, 255, line, joint="curve")
        elif points:
            ImageDraw.Draw(image).polygon(scaled, 255)
        return np.asarray(image) > 0

    inside = mask(body)
    strap = mask(handle, 6) & ~inside
    seam = mask(panel, 3) & inside
    clasp = mask(_box(0.04, top + depth - 0.08, top + depth) if panel is flap else [])
    sketch = np.where(mask(body, 4) | (mask(handle, 4) & ~inside) | seam | clasp, 0, 255)[..., None].repeat(3, 2)

    y, x = np.mgrid[:_CANVAS, :_CANVAS] / _CANVAS
    cloth = _cloth(rng, x, y)
    leather = _colour(rng) * 0.55
    if rng.random() < 0.5:
        cloth[mask(panel)] = _colour(rng)
    u = (x - 0.5) / half_width - rng.uniform(-0.4, 0.4)
    v = (y - top) / (bottom - top) - 0.3
    light = np.exp(-(0.45 * u * u + 0.9 * v * v))[..., None]
    shaded = cloth * (0.4 + 0.6 * light) + 45 * light**8
    picture = np.where(inside[..., None], shaded, 255.0)
    picture[seam | mask(body, 3)] = 0.55 * shaded[seam | mask(body, 3)]
    picture[strap] = leather
    picture[clasp] = (235, 200, 90)

    def finish(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC))

    return finish(sketch), finish(picture)
