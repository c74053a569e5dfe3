"""Measure and trim the regions of a label image."""

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray
from scipy import ndimage

Array = NDArray[np.float64]
Labels = NDArray[np.int32]
_TRIMS = 2


def means(
    planes: Array, labels: Labels, count: int, otherwise: Array | float = 0.0
) -> Float[np.ndarray, "count planes"]:
    """Of each plane in each region. Region 0, which is stuff, and any that has no pixel get `otherwise`."""
    places = np.flatnonzero(labels)
    owners = labels.take(places)
    sums = np.stack([np.bincount(owners, each, count) for each in planes.reshape(len(planes), -1)[:, places]], 1)
    pixels = np.bincount(owners, minlength=count)[:, None]
    return np.where(pixels > 0, sums / pixels.clip(1), otherwise)


def boxes_of(labels: Labels) -> NDArray[np.float32]:
    """The left, top, right and bottom of each region that has a pixel."""
    spans = filter(None, ndimage.find_objects(labels))
    return np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans], np.float32).reshape(-1, 4)


def is_inner(labels: Labels, side: int) -> NDArray[np.bool_]:
    """Whether the square of this `side` around a pixel lies in one region."""
    return ndimage.minimum_filter(labels, side) == ndimage.maximum_filter(labels, side)


def trimmed(labels: Labels, colors: Float[np.ndarray, "3 height width"]) -> Labels:
    """Without those outermost pixels of each thing whose colour is nearer its surround's than that just inside them.

    The shipped tokenizer is apt to take in a halo.
    """
    count = labels.max() + 1
    for _ in range(_TRIMS):
        whole, within = means(colors, labels, count), is_inner(labels, 3)
        inside = means(colors, labels * (within & ~is_inner(labels, 7)), count, whole)
        outside = means(colors, ndimage.maximum_filter(labels, 5) * (labels == 0), count, inside)
        step = (inside - outside)[labels]
        towards = ((np.moveaxis(colors, 0, -1) - outside[labels]) * step).sum(-1) / (np.square(step).sum(-1) + 1e-9)
        beside_stuff = ndimage.binary_dilation(labels == 0)
        thick = np.bincount((labels * within).ravel(), minlength=count) > 4  # thin things have no pixel to spare
        labels = labels * ~(beside_stuff & thick[labels] & (towards < 0.5) & step.any(-1))
    return labels
