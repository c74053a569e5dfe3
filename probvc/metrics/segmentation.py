"""How well predicted masks divide an image among its objects."""

import numpy as np
from numpy.typing import ArrayLike

from probvc.errors import InputError

__all__ = ["fg_ari"]


def fg_ari(found: ArrayLike, true: ArrayLike) -> float:
    """The adjusted Rand index on the true foreground, averaged over the images that have any; 1 if none has.

    Both are labels [images, height, width], and 0 in `true` is the background. An image of one object scores 1 if
    that object is in one piece, and otherwise 0.
    """
    from sklearn.metrics import adjusted_rand_score

    found, true = np.asarray(found), np.asarray(true)
    if true.ndim != 3 or found.shape != true.shape:
        raise InputError(f"both masks must have one shape [images, height, width], not {found.shape} and {true.shape}")
    scores = [
        adjusted_rand_score(right[right > 0], ours[right > 0])
        for ours, right in zip(found, true, strict=True)
        if right.any()
    ]
    return float(np.mean(scores)) if scores else 1.0
