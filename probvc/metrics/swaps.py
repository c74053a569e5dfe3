"""Swap accuracy: whether swapping one concept between two images moves one factor, and only that."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probvc.errors import InputError
from probvc.metrics.arrays import as_array


def swap_accuracy(seen: ArrayLike, targets: ArrayLike, donors: ArrayLike) -> NDArray[np.float64]:
    """For each concept and factor, the share of swaps after which that factor is the donor's and the rest have stayed.

    Pairs that agree in a factor say nothing about it, and are left out of its column.

    Args:
        seen: [concepts, pairs, factors], the factors read from each target after it took a concept from its donor.
        targets: [pairs, factors], the true factors of the images that were changed.
        donors: [pairs, factors], the true factors of the images that gave the concept.

    Returns:
        [concepts, factors], shares from 0 to 1.

    Example:
        >>> swap_accuracy(seen=[[[1, 0]], [[1, 1]]], targets=[[0, 0]], donors=[[1, 1]]).tolist()
        [[1.0, 0.0], [0.0, 0.0]]
    """
    seen, targets, donors = (
        as_array(each, "each of seen, targets and donors", numbers=False) for each in (seen, targets, donors)
    )
    if not targets.size:
        raise InputError("there are no pairs to score")
    if seen.ndim != 3 or not seen.shape[1:] == targets.shape == donors.shape:
        raise InputError(f"seen {seen.shape}, targets {targets.shape} and donors {donors.shape} do not fit one another")
    differ, disturbed = targets != donors, seen != targets
    right = differ & (seen == donors) & (disturbed.sum(-1, keepdims=True) == 1)
    return right.sum(1) / differ.sum(0).clip(min=1)
