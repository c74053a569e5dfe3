"""Images and outlines in the form that a page shows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probvc.data.source import Pixels
from probvc.polygons import polygons_in, rings_of

_PAGE_PIXELS, _IMAGE_PIXELS = 400_000_000, 16_000_000  # at most, so that a page stays under about 100 MB
_SAMPLED = 2**18  # pixels
_NARROWEST = 16  # grey levels; to stretch fewer would show only noise
_EXAMPLE_SIDE = 64
_CONTEXT = 1.4  # an example's side, over its object's


def brightened(pixels: Pixels, labels: NDArray[Any]) -> Image.Image:
    """Stretched from black to white, so that the objects are bright however few they are."""
    step = max(1, math.isqrt(labels.size // _SAMPLED))
    sample, in_objects = pixels[::step, ::step], labels[::step, ::step] > 0
    black, white = np.quantile(sample, [0.002, 0.998])
    if in_objects.any():
        darkest, brightest = np.quantile(sample[in_objects], [0.02, 0.98])
        black, white = min(black, darkest), max(white, brightest)
    shades = ((np.arange(256) - black) * 255 / max(white - black, _NARROWEST)).clip(0, 255).round()
    return Image.fromarray(pixels).point(shades.astype(int).tolist() * 3)


def fitted(picture: Image.Image, count: int) -> Image.Image:
    """Reduced, if a page has no room for `count` such pictures."""
    zoom = math.sqrt(min(_IMAGE_PIXELS, _PAGE_PIXELS / count) / (picture.width * picture.height))
    size = max(1, round(zoom * picture.width)), max(1, round(zoom * picture.height))
    return picture.resize(size) if zoom < 1 else picture


def cut_out(picture: Image.Image, box: list[float]) -> Image.Image:
    """A small square around an object's box."""
    half = max(2, _CONTEXT * max(box[2:]) / 2)
    x, y = (box[axis] + box[axis + 2] / 2 for axis in (0, 1))
    return picture.crop((x - half, y - half, x + half, y + half)).resize((_EXAMPLE_SIDE, _EXAMPLE_SIDE))


def paths_in(labels: NDArray[Any], count: int) -> list[str]:
    """An SVG path around each of the objects 1 to `count`.

    >>> paths_in(np.array([[0, 1, 1]]), 2)
    ['M3 0v1h-2v-1z', '']
    """
    return ["".join(map(_path, rings_of(polygon))) for polygon in polygons_in(labels, count)]


def _path(ring: NDArray[np.int64]) -> str:
    steps = (f"h{across}" if across else f"v{down}" for across, down in np.diff(ring, axis=0).tolist())
    return f"M{ring[0, 0]} {ring[0, 1]}{''.join(steps)}z"
