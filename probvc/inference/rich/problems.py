"""Decide whether a run can read an image, and if not, find out why.

An image is refused if the model explains it far worse than those that it was trained on. It is also refused if the
model explains it rather badly, and an altered copy much better, with another count. That alteration names the cause.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probvc.config import RICHConfig
from probvc.data.formats.stacks import COLOURS
from probvc.data.source import as_bytes
from probvc.guides.rich.typical import TypicalFit
from probvc.inference.rich.fit import Fit
from probvc.models.rich import RICHModel

Measure = Callable[[NDArray[Any]], Fit]
"""Parses an image [height, width, 3]."""

_MUCH_BETTER = 0.3  # of the image's own distance
_SAME_COUNT = 0.1
_NEAR_COUNT = 0.35  # any image has another count when it is zoomed, so one within the limit needs a far other one
_MOST_WIDTHS = 40  # of objects, along each side of the part of an image that is altered
_SYMPTOMS = {
    "unexplained": "it leaves much unexplained",
    "overlap": "its objects would lie on top of each other",
    "large": "its objects are larger",
    "small": "its objects are smaller",
    "noise": "its objects hardly stand out from the noise",
    "background": "its background is another",
}


def tiled_problem(typical: TypicalFit, model: RICHModel, fit: Fit, pixels: NDArray[Any], measure: Measure) -> str:
    """Why a tiled run cannot count this image, or nothing if it can."""
    distance = _distance(typical, fit)
    if distance <= typical.doubtful:
        return ""
    symptom = _symptom(typical, fit) if distance > typical.limit else ""
    if model.config.figure:  # any alteration that hides things from the tokenizer would seem to explain them better
        return symptom
    middle = as_bytes(_middle(pixels, round(_MOST_WIDTHS * model.config.object_size)))
    own = fit if middle.shape == pixels.shape else measure(middle)
    if _distance(typical, own) <= typical.doubtful:  # any trouble lies elsewhere in the image
        return symptom
    for cause, altered in _alterations(middle, model):
        other = measure(altered)
        if other.nodes and _distance(typical, other) <= _MUCH_BETTER * _distance(typical, own):
            only_zoomed = altered.shape != middle.shape
            leeway = _NEAR_COUNT if only_zoomed and not symptom else _SAME_COUNT
            same_count = abs(own.nodes - other.nodes) <= leeway * other.nodes
            return "" if same_count and (only_zoomed or not symptom) else cause
    return symptom


def tree_problem(typical: TypicalFit, config: RICHConfig, fit: Fit, objects: int) -> str:
    """Why a tree cannot count an image in which it found so many `objects`, or nothing if it can."""
    if _distance(typical, fit) <= typical.limit:
        return ""
    name, level = next(iter(config.levels.items()))
    if objects >= level.degree:
        return f"it seems to hold more than the run's {level.degree} {name}s; train with a larger --model.{name}s.grid"
    return _symptom(typical, fit)


def _distance(typical: TypicalFit, fit: Fit) -> float:
    return typical.distance(fit.misfit, fit.nodes)


def _symptom(typical: TypicalFit, fit: Fit) -> str:
    excess = typical.excess(fit.misfit, fit.nodes)._asdict()
    worst = sorted((name for name in excess if excess[name] >= max(excess.values()) / 2), key=lambda n: -excess[n])
    return f"it is unlike the training images: {', and '.join(_SYMPTOMS[name] for name in worst[:2])}"


def _alterations(pixels: NDArray[np.uint8], model: RICHModel) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """Each possible cause, and the image as it would be without it."""
    config = model.config
    learned = f"objects {config.polarity} than the background" if config.polarity != "either" else "the opposite"
    yield f"its contrast seems inverted: the run learned {learned}", 255 - pixels
    for index, colour in enumerate(COLOURS if model.backgrounds.is_grey and np.ptp(pixels, -1).any() else ()):
        yield f"it has several colours, of which the run can read one; try --channel {colour}", pixels[..., [index] * 3]
    picture = Image.fromarray(pixels)
    for zoom in 1 / 2, 1 / 3, 1 / 5, 2, 3:
        cause = (
            f"its objects seem much {'larger' if zoom < 1 else 'smaller'} than the run's, which are "
            f"{config.object_size:g} pixels wide, as at another magnification"
        )
        size = (max(1, round(zoom * side)) for side in picture.size)
        yield cause, np.asarray(picture.resize((next(size), next(size)), Image.Resampling.BICUBIC))


def _middle(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    top, left = (max(0, length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]
