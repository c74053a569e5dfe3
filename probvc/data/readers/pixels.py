"""Bring arrays of any layout and range to 8-bit pixels."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats import limits
from probvc.data.formats.containers import Stored
from probvc.data.formats.exposure import scaled
from probvc.data.formats.page import Page
from probvc.data.formats.ranges import BYTES, SLACK, Extent, Range, suits, usual_range
from probvc.data.formats.transparency import flatten
from probvc.data.readers.options import Options
from probvc.errors import InputError

LAYOUTS = ("NHWC", "NCHW", "NHW", "HWC", "CHW", "HW")
_CHANNELS = (1, 3, 4)


def choose_layout(array: Stored, given: str | None) -> str:
    """The axes of an array of images."""
    shape = array.shape
    of_rank = (each for each in LAYOUTS if len(each) == len(shape))
    fitting = [each for each in of_rank if "C" not in each or shape[each.index("C")] in _CHANNELS]
    array.refuse_pickles()
    if array.dtype.kind not in "buif" or not fitting or not math.prod(shape):
        raise InputError(f"{array.label} is not an array of images: it has shape {shape} and type {array.dtype}")
    if given is not None and given.upper() not in fitting:
        raise InputError(f"--layout {given} does not fit {array.label}, of shape {shape}; try {' or '.join(fitting)}")
    if given is None and len(shape) == 4 and len(fitting) > 1:
        raise InputError(f"the shape {shape} of {array.label} is ambiguous; say --layout NHWC or --layout NCHW")
    layout = given.upper() if given else "HWC" if "HWC" in fitting and shape[1] > max(_CHANNELS) else fitting[0]
    area = shape[layout.index("H")] * shape[layout.index("W")]
    limits.check(f"each image of {array.label}", area, limits.PIXELS, "pixels")
    return layout


def image_blocks(array: Stored, layout: str) -> Iterator[NDArray[Any]]:
    """The array as blocks of [images, height, width, channels]."""
    for block in array.blocks() if "N" in layout else [array.whole()[None]]:
        yield block[..., None] if "C" not in layout else np.moveaxis(block, 1, -1) if layout.endswith("CHW") else block


def extent_of(blocks: Iterable[NDArray[Any]], label: str, conventions: int) -> Extent:
    """How far the values reach, all of which must be finite."""
    extents, done = [], 0
    for block in blocks:
        if block.dtype.kind == "f" and not (finite := np.isfinite(block).all((1, 2, 3))).all():
            raise InputError(f"{label} holds NaN or infinity, first in image {done + finite.argmin()}")
        # A camera's alpha may fill a type that its colours do not. But black ink has nothing else to go by.
        by_colours = conventions > 1 and block.dtype.itemsize > 1 and block[..., :3].max() > 255
        extents.append(Extent.of(block[..., :3] if by_colours else block))
        done += len(block)
    return Extent.spanning(extents)


def holds_counts(extent: Extent, options: Options) -> bool:
    """Whether an array holds a camera's counts, which no convention scales: each image is then scaled by itself."""
    if options.conventions < 3 or options.range or (options.run_range and suits(options.run_range, extent)):
        return False
    return extent.whole and extent.low >= 0 and 255 < extent.high < 2**16


def each_by_itself(block: NDArray[Any]) -> NDArray[np.uint8]:
    """Images [n, height, width, channels] of counts, as bytes."""
    pages = (Page(image[..., :3], image[..., 3] if image.shape[-1] == 4 else None) for image in block)
    return np.stack([(255 * scaled(page, None, None)).round().astype(np.uint8) for page in pages])


def choose_range(array: Stored, extent: Extent, options: Options) -> Range:
    """The values that mean black and white in an array."""
    if array.dtype == np.uint8:
        return BYTES if extent.high > 1 else (0, 1)
    if options.conventions == 1:
        span = _range_by_type(array.dtype, extent.low, extent.high)
    else:
        inherits = options.run_range and array.dtype.itemsize > 1 and suits(options.run_range, extent)
        span = options.run_range if inherits else usual_range(extent)
    if span is None:
        raise InputError(
            f"the values of {array.label} run from {extent.low:g} to {extent.high:g}, which is ambiguous; "
            "say which are black and white with --range LOW HIGH"
        )
    return span


def to_bytes(block: NDArray[Any], span: Range, conventions: int) -> NDArray[np.uint8]:
    """[images, height, width, 1 or 3], with any alpha laid over a backdrop."""
    if block.dtype == np.uint8 and span == BYTES and block.shape[-1] != 4:
        return block
    with np.errstate(over="ignore"):
        shares = ((block.astype(np.float32) - span[0]) / (span[1] - span[0])).clip(0, 1)
    if shares.shape[-1] == 4 and conventions == 1:
        shares = shares[..., :3] * shares[..., 3:]
    elif shares.shape[-1] == 4:
        shares = np.stack([flatten(image[..., :3], image[..., 3]) for image in shares])
    return (255 * shares).round().astype(np.uint8)


def _range_by_type(dtype: np.dtype[Any], low: float, high: float) -> Range | None:
    """The range under conventions 1."""
    if low >= -1 - SLACK and high <= 1 + SLACK:
        return (0, 1) if low >= -SLACK else (-1, 1)
    if dtype.kind == "u" and dtype.itemsize == 2 and high > 255:
        return 0, 65535
    return BYTES if low >= -255 * SLACK and 16 <= high <= 255 * (1 + SLACK) else None
