"""Bring one deep image to the scale from 0 to 1 that models take, whatever its exposure.

A camera's counts say nothing of which value is white: exposures differ a hundredfold, and a hot pixel or a speck may be
far brighter than any object. So the scale comes from the image's background, its noise and its usual object.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probvc.data.formats.page import Page
from probvc.data.formats.ranges import BYTES, Extent, Range, any_range, suits

_SAMPLED = 2**18  # pixels
_BLOCKS = 8  # along each side; their medians are the background
_FEWEST = 12  # pixels that must stand out, in pairs, before an image is taken to hold anything
_STANDS_OUT = 4  # deviations of the noise
_HEADROOM = 6  # the range is so many times the usual object's difference from the background ...
_BLANK = 100  # ... or, where nothing stands out, so many deviations of the noise
_FILLED = 0.9
_TOO_WHITE_FOR_BYTES = 1023


def scaled(page: Page, given: Range | None, run_range: Range | None) -> NDArray[Any]:
    """[height, width, 1 or 3]: bytes if the page's are plain ones, and otherwise float32 from 0 to 1.

    Args:
        given: The values for black and white that the user named.
        run_range: Those of the images that a run was trained on, which apply to images like them.
    """
    values = page.stored
    if values.dtype == np.uint8:
        for_bytes = given is not None and given[1] < _TOO_WHITE_FOR_BYTES and (given[1] > 1 or values.max() <= 1)
        span = given if given and for_bytes else BYTES
        return values if span == BYTES and page.alpha is None and not page.inverted else page.shares(span)
    if given is not None:
        return page.shares(given)
    if run_range is not None and suits(run_range, Extent.of(values)):
        return page.shares(run_range)
    span = own_range(values)
    return page.shares(span) if page.inverted else page._replace(values=_without_hot_pixels(values, span)).shares(span)


def own_range(values: NDArray[Any]) -> Range:
    """The values for black and white in one image [height, width, channels]."""
    step = max(1, math.isqrt(values.shape[0] * values.shape[1] // _SAMPLED))
    sample = values[::step, ::step].astype(np.float64)
    usual = any_range(Extent.of(values))
    if min(sample.shape[:2]) < 2 * _BLOCKS or sample.min() == sample.max():
        return usual
    if widened := _widened_bytes(sample, values.dtype):
        return widened

    # Of two neighbours the fainter counts, so that a lone hot or dead pixel does not.
    background, noise = _background(sample), _noise(sample, values.dtype)
    distance = abs(sample - background).max(-1)
    strength = _usual_strength(np.minimum(distance[:, 1:], distance[:, :-1]), noise)
    reach = _HEADROOM * (strength or _STANDS_OUT * noise)
    black = max(np.maximum(sample[:, 1:], sample[:, :-1]).min(), background.min() - reach)
    white = min(np.minimum(sample[:, 1:], sample[:, :-1]).max(), background.max() + reach)
    if white - black > max(_FILLED * (usual[1] - usual[0]), 0 if strength else _BLANK * noise) and black <= usual[0]:
        return usual  # a finished picture, which runs from black to white already
    width = max(white - black, reach if strength else _BLANK * noise)
    return (float(black), float(black + width)) if width > 0 else usual


def _widened_bytes(sample: NDArray[np.float64], dtype: np.dtype[Any]) -> Range | None:
    """The range of an 8-bit picture that was saved with 16 bits, or as floats from 0 to 1."""
    white = 1 if dtype.kind == "f" else 65535
    shades = sample * 255 / white
    return (
        (0, white) if shades.min() >= 0 and shades.max() <= 255 and abs(shades - shades.round()).max() < 1e-3 else None
    )


def _background(sample: NDArray[np.float64]) -> NDArray[np.float32]:
    """Slowly varying light: the medians of a grid of blocks, smoothed and spread over the image."""
    from scipy.ndimage import median_filter

    height, width, channels = sample.shape
    blocks = sample[: height - height % _BLOCKS, : width - width % _BLOCKS]
    medians = np.median(blocks.reshape(_BLOCKS, height // _BLOCKS, _BLOCKS, -1, channels), (1, 3))
    planes = median_filter(medians, (3, 3, 1), mode="nearest").astype(np.float32).transpose(2, 0, 1)
    spread = (Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack([np.asarray(plane) for plane in spread])


def _noise(sample: NDArray[np.float64], dtype: np.dtype[Any]) -> float:
    """The deviation of the pixel noise, from second differences, which a slope of light does not raise."""
    bends = abs(sample[:, :-4] - 2 * sample[:, 2:-2] + sample[:, 4:])
    deviation = np.median(bends, (0, 1)).max() / (0.6745 * math.sqrt(6))  # 0.6745 is the median of |N(0, 1)|
    return max(float(deviation), 0 if dtype.kind == "f" else 0.5)  # whole numbers are rounded


def _usual_strength(distance: NDArray[np.float64], noise: float) -> float:
    """How far the usual object lies from the background, whatever haze and a bright speck do. 0 in a blank image."""
    strong = distance[distance > _STANDS_OUT * noise]
    if len(strong) < _FEWEST:
        return 0
    strength = np.quantile(strong, 0.8)
    for _ in range(4):
        strength = np.median(strong[strong >= strength / 3])
    return float(strength)


def _without_hot_pixels(values: NDArray[Any], span: Range) -> NDArray[Any]:
    """A pixel that is off the scale takes the median of its neighbourhood, which leaves larger things as they are."""
    rows, columns = np.nonzero((values > span[1]).any(-1))
    if not len(rows):
        return values
    down, across = np.mgrid[-1:2, -1:2].reshape(2, -1, 1)
    around = values[(rows + down).clip(0, len(values) - 1), (columns + across).clip(0, values.shape[1] - 1)]
    mended = values.copy()
    mended[rows, columns] = np.median(around, 0)
    return mended
