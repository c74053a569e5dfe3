"""How well predicted masks divide an image among its objects. Pixels that are negative in `true` are not scored."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment

from probvc.errors import InputError
from probvc.metrics.arrays import as_array


def fg_ari(found: ArrayLike, true: ArrayLike) -> float:
    """The adjusted Rand index on the true foreground: 1 for the true division, and about 0 for a random one.

    An image of one object scores 1 if that object is in one piece, and otherwise 0.

    Args:
        found: [images, height, width], a whole number for each segment. 0 is a segment like any other.
        true: [images, height, width]: 0 for the background, 1, 2, ... for objects, and -1 for what is not scored.

    Returns:
        The mean over the images that have an object, which at least one must.

    Example:
        >>> fg_ari([[[5, 5, 5, 5]]], [[[1, 1, 2, 2]]])
        0.0
    """
    from sklearn.metrics import adjusted_rand_score

    found, true = _checked(found, true)
    scores = [
        adjusted_rand_score(right[right > 0], ours[right > 0])
        for ours, right in zip(found, true, strict=True)
        if (right > 0).any()
    ]
    return float(np.mean(scores))


def miou(found: ArrayLike, true: ArrayLike) -> float:
    """The mean IoU of each true object with a found segment of its own, under the best one-to-one matching.

    Args:
        found: [images, height, width], a whole number for each segment. 0 is a segment like any other.
        true: [images, height, width]: 0 for the background, 1, 2, ... for objects, and -1 for what is not scored.

    Returns:
        The mean over the images that have an object, which at least one must.

    Example:
        >>> miou([[[5, 5, 5, 5]]], [[[1, 1, 2, 2]]])
        0.25
    """
    scores = [each[linear_sum_assignment(each, maximize=True)].sum() / len(each) for each in _overlaps(found, true)]
    return float(np.mean(scores))


def msc(found: ArrayLike, true: ArrayLike) -> float:
    """Mean segmentation covering: like `miou`, but each true object takes its best segment, shared or not.

    Args:
        found: [images, height, width], a whole number for each segment. 0 is a segment like any other.
        true: [images, height, width]: 0 for the background, 1, 2, ... for objects, and -1 for what is not scored.

    Returns:
        The mean over the images that have an object, which at least one must.

    Example:
        >>> msc([[[5, 5, 5, 5]]], [[[1, 1, 2, 2]]])
        0.5
    """
    scores = [each.max(1).mean() for each in _overlaps(found, true)]
    return float(np.mean(scores))


def _overlaps(found: ArrayLike, true: ArrayLike) -> list[NDArray[np.float64]]:
    """For each image with an object, the IoU of [true objects, found segments]."""
    from sklearn.metrics.cluster import contingency_matrix

    tables = []
    for ours, right in zip(*_checked(found, true), strict=True):
        if (right > 0).any():
            ours, right = ours[right >= 0], right[right >= 0]
            shared = contingency_matrix(right, ours)
            tables.append((shared / (shared.sum(0) + shared.sum(1, keepdims=True) - shared))[np.unique(right) > 0])
    return tables


def _checked(found: ArrayLike, true: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    found, true = as_array(found, "found"), as_array(true, "true")
    if true.ndim != 3 or found.shape != true.shape:
        raise InputError(f"both masks must have one shape [images, height, width], not {found.shape} and {true.shape}")
    if not true.size:
        raise InputError(f"there are no masks to score: their shape is {true.shape}")
    if not all(
        np.isfinite(each).all() and (each == each.round()).all() for each in (found, true) if each.dtype.kind == "f"
    ):
        raise InputError("masks must be labels, but these hold fractions, NaN or infinity")
    if not (true > 0).any():
        raise InputError("the true masks hold no object, so there is nothing to score")
    return found, true
