"""Factors of variation as class labels, and what the well-known sets call theirs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats.text import plain
from probvc.errors import InputError

KEYS = ("factors", "latents_classes", "latents/classes", "labels")
SHAPES3D = {"floor_hue": 10, "wall_hue": 10, "object_hue": 10, "scale": 8, "shape": 4, "orientation": 15}
_DSPRITES = ("shape", "scale", "orientation", "x", "y")
_MPI3D = ("object_color", "object_shape", "object_size", "camera_height", "background_color", "horizontal", "vertical")
_MPI3D_SIZES = {math.prod(sizes): sizes for sizes in ((6, 6, 2, 3, 3, 40, 40), (4, 4, 2, 3, 3, 40, 40))}
_MOST_CLASSES, _BINS, _REPEATS = 200, 20, 10

Factors = tuple[NDArray[np.int64], list[str]]
"""Classes [images, factors], and the factors' names."""


def to_classes(values: NDArray[Any]) -> NDArray[np.int64]:
    """One factor as classes. Whole numbers stay, other values are ranked, and a continuous factor is cut into bins.

    NaN becomes -1.
    """
    if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
        classes = np.full(len(values), -1)
        classes[~gaps] = to_classes(values[~gaps])
        return classes
    if values.dtype.kind in "SU":
        words = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        values = np.array([plain(word) for word in words])
    distinct, ranks = np.unique(values, return_inverse=True)
    if is_continuous(values) or (len(distinct) > _MOST_CLASSES and values.dtype.kind in "uif"):
        return to_bins(values)
    return (values if values.dtype.kind in "bui" and distinct[0] >= 0 else ranks).astype(np.int64)


def is_continuous(values: NDArray[Any]) -> bool:
    """Whether these are fractions that take very many values, or more than there are bins and seldom the same."""
    if values.dtype.kind != "f" or (values == values.round()).all():
        return False
    return len(np.unique(values)) > np.clip(len(values) / _REPEATS, _BINS, _MOST_CLASSES)


def to_bins(values: NDArray[Any]) -> NDArray[np.int64]:
    """Twenty classes of about equal size."""
    return np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values).astype(np.int64)


def with_gaps(classes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Classes as `Source.factors` has them: masked where they are -1."""
    return np.ma.masked_less(classes, 0) if (classes < 0).any() else classes


def from_array(key: str, values: NDArray[Any], label: str) -> Factors:
    """The factors in the array called `key`, which has a row for each image."""
    values = values.reshape(len(values), -1)
    if values.dtype.kind == "f" and (np.isinf(values).any() or np.isnan(values).all(0).any()):
        raise InputError(f"{label} holds infinity, or a factor that is all NaN")
    names = [f"factor_{column}" for column in range(values.shape[1])]
    if key.startswith("latents") and values.shape[1] in (5, 6):
        values, names = values[:, -5:], list(_DSPRITES)  # the first of six is the colour, which is always white
    elif key == "labels" and values.shape[1] == len(SHAPES3D) and values.dtype.kind == "f":
        names = list(SHAPES3D)
    elif key == "labels" and values.shape[1] == 1:
        names = ["label"]
    return np.stack([to_classes(column) for column in values.T], 1), names


def of_mpi3d(count: int, height: int, width: int) -> Factors | None:
    """MPI3D stores no factors: they follow from the order of its images, and it is known by their number."""
    if count not in _MPI3D_SIZES or (height, width) != (64, 64):
        return None
    return np.stack(np.unravel_index(np.arange(count), _MPI3D_SIZES[count]), 1), list(_MPI3D)
