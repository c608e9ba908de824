"""Makes the flower model's pairs from TensorFlow's flower_photos (CC BY 2.0; its LICENSE.txt credits each photograph).

    python training/flowers.py --photos flower_photos --out flowers

A pair is a square crop of a photograph, with its grey and blurred copy on the left. `val` holds the centre crop of
every ninth photograph, and `train` holds random crops of the others.
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageOps

from sdb_sampler.images.fading import fade

SIZE = 64
HELD_OUT_EVERY = 9


def pair(target: Image.Image) -> Image.Image:
    """The source on the left, and `target` on the right."""
    pixels = np.asarray(target)
    return Image.fromarray(np.hstack([fade(pixels), pixels]))


def random_crop(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A square of 55 to 100% of the shorter side, mirrored half of the time."""
    side = min(photo.size) * rng.uniform(0.55, 1)
    left = rng.uniform(0, photo.width - side)
    top = rng.uniform(0, photo.height - side)
    crop = photo.resize((SIZE, SIZE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--photos", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True)
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The folder to write.")
@click.option("--crops", type=click.IntRange(1), default=6, help="Training pairs from each photograph.")
def main(photos: Path, out: Path, crops: int) -> None:
    if out.exists():
        raise click.ClickException(f"{out} exists already")
    files = sorted(photos.glob("*/*.jpg"))
    if not files:
        raise click.ClickException(f"{photos} holds no */*.jpg files")
    for split in ("train", "val"):
        (out / split).mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number, file in enumerate(files):
        with Image.open(file) as stored:
            photo = stored.convert("RGB")
        if number % HELD_OUT_EVERY == 0:
            pair(ImageOps.fit(photo, (SIZE, SIZE))).save(out / "val" / f"{file.stem}_AB.png")
            continue
        for crop in range(crops):
            pair(random_crop(photo, rng)).save(out / "train" / f"{crop}_{file.stem}_AB.png")


if __name__ == "__main__":
    main()
