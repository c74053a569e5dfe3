"""How often a run refuses sound images, and how often it miscounts altered ones in silence.

    python benchmarks/real/refusals.py RUN FOLDER

An altered image is miscounted if its count is over a quarter, and over one, from that of the image as it was.
"""

import logging
import sys

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import probvc
from probvc.inference.batching import as_tensor, spread

ALTERED = 24


def zoomed(zoom):
    return lambda picture: picture.resize([round(zoom * side) for side in picture.size], Image.Resampling.BICUBIC)


def noisy(picture):
    noise = np.random.default_rng(0).normal(0, 25, (picture.height, picture.width, 1))
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


ALTERATIONS = {
    "inverted": ImageOps.invert,
    "3 times as large": zoomed(3),
    "twice as large": zoomed(2),
    "half as large": zoomed(1 / 2),
    "a third as large": zoomed(1 / 3),
    "blurred by 6 pixels": lambda picture: picture.filter(ImageFilter.GaussianBlur(6)),
    "with noise of 25 greys": noisy,
    "an eighth as bright": lambda picture: picture.point(lambda value: value // 8),
}


def count(run, picture):
    """None if the image is refused."""
    (scene,) = probvc.inference.parse(run, as_tensor(np.asarray(picture)))
    return None if "problem" in scene else len(scene["objects"])


def main(run, folder):
    logging.disable()
    run, images = probvc.load(run), probvc.data.load(folder)
    counts = [count(run, images.pixels(index)) for index in range(len(images))]
    print(f"sound: {counts.count(None)} of {len(counts)} refused")
    chosen = [index for index in spread(len(images), ALTERED) if counts[index] is not None]
    for name, alter in ALTERATIONS.items():
        pairs = [(count(run, alter(Image.fromarray(images.pixels(index)))), counts[index]) for index in chosen]
        refused = sum(new is None for new, _ in pairs)
        wrong = sum(new is not None and abs(new - old) > max(1, old / 4) for new, old in pairs)
        print(f"{name}: {len(pairs) - refused - wrong} counted alike, {refused} refused, {wrong} miscounted")


if __name__ == "__main__":
    main(*sys.argv[1:])
