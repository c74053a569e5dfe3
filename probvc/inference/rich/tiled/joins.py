"""Find where a montage joins unrelated pictures. Each has a light of its own, and no object crosses between them."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_UNRELATED, _RELATED = 0.6, 0.25  # the mismatch of two rows: 0 if they are the same, and about 1 if they are unrelated
_LEAST_EVIDENCE = 4  # objects' widths along a join that must show it, or one thing's straight edge would pass for it
_NARROWEST = 2  # objects' widths
_ROWS_AT_ONCE = 256


def strips(pixels: NDArray[Any], object_size: float) -> list[slice]:
    """The rows of `pixels` [height, width, 3] between the joins that run right across it, without any plain gutters.

    A scan that was stitched from overlapping fields has no join, even where its brightness steps: its objects go on.
    """
    blocks = (pixels[top : top + _ROWS_AT_ONCE + 1] for top in range(0, len(pixels), _ROWS_AT_ONCE))
    mismatch, evidence = np.concatenate([_compare_rows(block, object_size) for block in blocks], 1)
    beside = np.pad(mismatch, 1)
    sudden = (mismatch > _UNRELATED) & (np.maximum(beside[:-2], beside[2:]) < _RELATED)
    joins = 1 + np.flatnonzero(sudden & (evidence > _LEAST_EVIDENCE * object_size))
    found: list[slice] = []
    for top, bottom in pairwise([0, *joins.tolist(), len(pixels)]):
        narrow = bottom - top < _NARROWEST * object_size
        if narrow and (pixels[top:bottom] == pixels[top, 0]).all():
            continue
        if found and found[-1].stop == top and (narrow or top - found[-1].start < _NARROWEST * object_size):
            top = found.pop().start
        found.append(slice(top, bottom))
    return found


def _compare_rows(block: NDArray[Any], object_size: float) -> NDArray[Any]:
    """For each row and the next: how far their edges mismatch, and over what length they do."""
    blur = min(object_size / 6, 8)
    step = max(1, min(round(blur), block.shape[1]))  # so many columns are pooled, which that blur would merge anyway
    grey = np.zeros_like(block[:, step - 1 :: step, 0], np.float32)
    for column, channel in np.ndindex(step, 3):  # NumPy's own sum over a short axis is many times slower
        grey += block[:, column : step * grey.shape[1] : step, channel]
    edges = ndimage.gaussian_filter1d(grey, blur / step, axis=1, order=1)
    apart, energy = np.square(np.diff(edges, axis=0)), np.square(edges).sum(1)
    total = apart.sum(1)
    return np.stack([total / (energy[:-1] + energy[1:] + 1e-9), step * np.sqrt(apart).sum(1) ** 2 / (total + 1e-9)])
