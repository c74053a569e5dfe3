"""Bring arrays of any layout and range to 8-bit pixels, and masks of any layout to one label per pixel."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data import limits
from probvc.data.containers import Stored
from probvc.errors import InputError

LAYOUTS = ("NHWC", "NCHW", "NHW", "HWC", "CHW", "HW")
_CHANNELS = (1, 3, 4)
_SLACK = 0.05  # resampling overshoots a little


def choose_layout(array: Stored, given: str | None) -> str:
    """The axes of an array of images."""
    shape = array.shape
    fitting = [
        each
        for each in LAYOUTS
        if len(each) == len(shape) and dict(zip(each, shape, strict=True)).get("C", 1) in _CHANNELS
    ]
    array.refuse_pickles()
    if array.dtype.kind not in "buif" or not fitting or not math.prod(shape):
        raise InputError(f"{array.label} is not an array of images: it has shape {shape} and type {array.dtype}")
    if given is not None and given.upper() not in fitting:
        raise InputError(f"--layout {given} does not fit {array.label}, of shape {shape}; try {' or '.join(fitting)}")
    if given is None and len(shape) == 4 and len(fitting) > 1:
        raise InputError(f"the shape {shape} of {array.label} is ambiguous; say --layout NHWC or --layout NCHW")
    layout = given.upper() if given else "HWC" if "HWC" in fitting and shape[1] > max(_CHANNELS) else fitting[0]
    limits.check(
        f"each image of {array.label}", math.prod(shape[layout.index(axis)] for axis in "HW"), limits.PIXELS, "pixels"
    )
    return layout


def image_blocks(array: Stored, layout: str) -> Iterator[NDArray[Any]]:
    """The array as blocks of [images, height, width, channels]."""
    for block in array.blocks() if "N" in layout else [array.whole()[None]]:
        yield block[..., None] if "C" not in layout else np.moveaxis(block, 1, -1) if layout.endswith("CHW") else block


def extremes(blocks: Iterable[NDArray[Any]], label: str) -> tuple[float, float]:
    """The least and greatest value, all of which must be finite."""
    low, high, done = math.inf, -math.inf, 0
    for block in blocks:
        least, greatest = float(block.min()), float(block.max())
        if not math.isfinite(least) or not math.isfinite(greatest):
            first = done + np.isfinite(block).all((1, 2, 3)).argmin()
            raise InputError(f"{label} holds NaN or infinity, first in image {first}")
        low, high, done = min(low, least), max(high, greatest), done + len(block)
    return low, high


def choose_range(array: Stored, low: float, high: float) -> tuple[float, float]:
    """The values that mean black and white, in an array whose values run from `low` to `high`."""
    if low >= -_SLACK and high <= 1 + _SLACK:
        return 0, 1
    if low >= -1 - _SLACK and high <= 1 + _SLACK:
        return -1, 1
    if array.dtype.kind == "u" and array.dtype.itemsize == 2 and high > 255:
        return 0, 65535
    if low >= -255 * _SLACK and 16 <= high <= 255 * (1 + _SLACK):
        return 0, 255
    raise InputError(
        f"the values of {array.label} run from {low:g} to {high:g}, which is ambiguous; "
        "say which are black and white with --range LOW HIGH"
    )


def to_bytes(block: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    """[images, height, width, 1 or 3], with any alpha laid over black."""
    if block.dtype == np.uint8 and (black, white) == (0, 255) and block.shape[-1] != 4:
        return block
    with np.errstate(over="ignore"):
        shares = ((block.astype(np.float32) - black) / (white - black)).clip(0, 1)
    if shares.shape[-1] == 4:
        shares = shares[..., :3] * shares[..., 3:]
    return (255 * shares).round().astype(np.uint8)


def to_labels(masks: NDArray[Any], height: int, width: int, backgrounds: int = 1) -> NDArray[np.uint8]:
    """Masks as [images, height, width], with 0 for the first `backgrounds` entities and 1, 2, ... for the objects.

    They may be labels already, or a plane for each entity, before or after the pixels, with any axes of length one.
    """
    axes, pixels = (
        [length for length in masks.shape[1:] if length != 1],
        [each for each in (height, width) if each != 1],
    )
    if axes == pixels:
        labels = masks
    elif axes[1:] == pixels:
        labels = masks.reshape(len(masks), axes[0], -1).argmax(1)
    elif axes[:-1] == pixels:
        labels = masks.reshape(len(masks), -1, axes[-1]).argmax(2)
    else:
        raise ValueError(f"masks of shape {masks.shape[1:]} do not fit images of {height} x {width}")
    if not (labels.min() >= 0 and labels.max() <= 255):
        raise ValueError("masks must hold labels from 0 to 255")
    return (labels.astype(np.int16) - (backgrounds - 1)).clip(min=0).astype(np.uint8).reshape(-1, height, width)
