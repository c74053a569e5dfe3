"""The conventions for which values mean black and white, in images that are deeper than 8 bits."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]
BYTES: Range = (0, 255)
SLACK = 0.05  # resampling overshoots a little
_CAMERA_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_DARK = 1 / 16  # of white


class Extent(NamedTuple):
    """How far some images' values reach."""

    low: float
    high: float
    bright: float
    """The greatest value that two neighbours both reach, which a hot pixel does not raise."""
    whole: bool
    """Whether they are stored as integers."""

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Extent":
        """`values` are [..., height, width, channels]."""
        pairs = np.minimum(values[..., 1:, :], values[..., :-1, :]) if values.shape[-2] > 1 else values
        return cls(float(values.min()), float(values.max()), float(pairs.max()), values.dtype.kind != "f")

    @classmethod
    def spanning(cls, extents: Iterable["Extent"]) -> "Extent":
        lows, highs, brights, wholes = zip(*extents, strict=True)
        return cls(min(lows), max(highs), max(brights), all(wholes))

    @property
    def within_one(self) -> bool:
        return max(-self.low, self.high) <= 1 + SLACK


def usual_range(extent: Extent) -> Range | None:
    """The convention that such values follow: 0 to 1, -1 to 1, or a camera's number of bits."""
    low, high, bright, whole = extent
    if extent.within_one:
        if 0 < max(-low, high) < _DARK and low < high:
            return min(low, 0), high
        return (0, 1) if low >= -SLACK else (-1, 1)
    if low >= -255 * SLACK and 16 <= high <= 255 * (1 if whole else 1 + SLACK):
        return BYTES
    if not whole or low < 0 or not 255 < high <= _CAMERA_WHITES[-1]:
        return None
    peak = bright if low < bright <= _DARK * _camera_white(high) else high
    return 0, _camera_white(peak)


def any_range(extent: Extent) -> Range:
    """The usual range, or else one that spans the values."""
    low, high = extent[:2]
    return usual_range(extent) or (min(low, 0), high if high > min(low, 0) else 0)


def suits(run_range: Range, extent: Extent) -> bool:
    """Whether values lie on the scale of a run's images, neither cut off by its ends nor lost in its black."""
    black, white = run_range
    margin = SLACK * (white - black)
    return extent.low >= black - margin and black + _DARK * (white - black) <= extent.bright <= white + margin


def to_shares(values: NDArray[Any], span: Range) -> NDArray[np.float32]:
    """From 0 for black to 1 for white."""
    black, white = span
    exact: NDArray[Any] = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
    with np.errstate(over="ignore"):
        return ((exact - black) / (white - black)).clip(0, 1).astype(np.float32)


def _camera_white(value: float) -> int:
    return next(white for white in _CAMERA_WHITES if value <= white)
