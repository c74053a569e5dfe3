"""Write an .npz of colour and layout factors, to check that VCT's defaults are not fitted to `room`.

python benchmarks/other_factors.py sprites sprites.npz
probvc train vct --data sprites.npz --out runs/sprites && probvc evaluate runs/sprites
"""

import colorsys
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from PIL import Image, ImageDraw

SIDE, ZOOM = 64, 3  # drawn large and averaged down, for smooth edges


def colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))


def sprites(draw: ImageDraw.ImageDraw, background: int, hue: int, shape: int, size: int, x: int, y: int) -> None:
    """One flat shape that moves over a plain background."""
    draw.rectangle((0, 0, SIDE * ZOOM, SIDE * ZOOM), colour(background / 6, 0.6, 0.45))
    centre, radius = ((16 + 32 * x / 7) * ZOOM, (16 + 32 * y / 7) * ZOOM), (9 + 1.5 * size) * ZOOM
    draw.regular_polygon((centre, radius), (3, 4, 40)[shape], fill=colour(hue / 8, 0.85, 1))


def seaside(draw: ImageDraw.ImageDraw, sky: int, sea: int, sail: int, horizon: int, boat: int, sun: int) -> None:
    """A boat below a horizon that rises and falls, and a sun that crosses the sky."""
    draw.rectangle((0, 0, SIDE * ZOOM, SIDE * ZOOM), colour(sky / 7, 0.45, 0.95))
    draw.rectangle((0, (22 + 3 * horizon) * ZOOM, SIDE * ZOOM, SIDE * ZOOM), colour(0.3 + sea / 12, 0.9, 0.55))
    draw.circle(((10 + 8.8 * sun) * ZOOM, 10 * ZOOM), 6 * ZOOM, (255, 255, 255))
    left = (4 + 5 * boat) * ZOOM
    draw.polygon(
        [(left, 56 * ZOOM), (left + 20 * ZOOM, 56 * ZOOM), (left + 14 * ZOOM, 32 * ZOOM)], colour(sail / 6, 1, 1)
    )


DESIGNS: dict[str, tuple[Callable[..., None], tuple[int, ...]]] = {
    "sprites": (sprites, (6, 8, 3, 4, 8, 8)),
    "seaside": (seaside, (7, 6, 6, 6, 8, 6)),
}


def main(design: Literal["sprites", "seaside"], out: Path, /, count: int = 30_000) -> None:
    """Draw `count` different combinations of a design's factors."""
    paint, sizes = DESIGNS[design]
    rows = np.random.default_rng(0).choice(np.prod(sizes), count, replace=False)
    factors = np.stack(np.unravel_index(rows, sizes), 1)
    images = np.empty((count, SIDE, SIDE, 3), np.uint8)
    for image, values in zip(images, factors.tolist(), strict=True):
        canvas = Image.new("RGB", (SIDE * ZOOM, SIDE * ZOOM))
        paint(ImageDraw.Draw(canvas), *values)
        image[:] = canvas.reduce(ZOOM)
    np.savez(out, images=images, factors=factors)


if __name__ == "__main__":
    tyro.cli(main)
