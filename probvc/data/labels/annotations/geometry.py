"""Points, boxes, outlines and masks as objects. The first pixel reaches from 0 to 1, so its centre is at 0.5."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from probvc.errors import InputError

Object = dict[str, Any]
Shape = tuple[int, int]
"""An image's (height, width)."""


@contextmanager
def parsing(place: object) -> Iterator[None]:
    """Turn a missing or mistyped field into one message that names its `place`."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, SyntaxError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"cannot read the labels in {place}: {cause}") from error


def number(value: Any) -> float:
    """A finite number, even if it was saved as text with a decimal comma."""
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (ValueError, TypeError):
        parsed = math.nan
    if not math.isfinite(parsed):
        raise ValueError(f"{value!r} is not a number")
    return parsed


def from_point(x: float, y: float, kind: str = "", crowd: bool = False) -> Object:
    return {"x": x, "y": y, "kind": kind, "crowd": crowd}


def from_box(x: float, y: float, width: float, height: float, kind: str = "", crowd: bool = False) -> Object:
    if min(width, height) < 0:
        raise ValueError(f"a box is {width:g} wide and {height:g} high")
    return from_point(x + width / 2, y + height / 2, kind, crowd) | {"box": [x, y, width, height]}


def from_corners(x0: float, y0: float, x1: float, y1: float, kind: str = "", crowd: bool = False) -> Object:
    """A box that was dragged in any direction."""
    return from_box(min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0), kind, crowd)


def from_polygons(polygons: Sequence[Sequence[float]], shape: Shape, kind: str = "", crowd: bool = False) -> Object:
    """One object, from the x, y, x, y, ... around each of its pieces."""
    outlines = [np.reshape(each, (-1, 2)) for each in polygons]
    corners = np.concatenate(outlines)
    found = from_corners(*corners.min(0).tolist(), *corners.max(0).tolist(), kind, crowd)  # type: ignore[call-arg]
    # Each step along an outline takes memory, so a wild corner is brought near.
    if drawn := [each.clip(-max(shape), 2 * max(shape)).ravel().tolist() for each in outlines if len(each) > 2]:
        found["mask"] = _as_text(rle.merge(rle.frPyObjects(drawn, *shape)))
    return found


def from_runs(counts: Sequence[int] | str, shape: Shape, kind: str = "", crowd: bool = False) -> Object:
    """From COCO's run lengths, plain or compressed: down the columns, beginning with the background."""
    mask: Any = {"size": list(shape), "counts": counts}
    if not isinstance(counts, str):
        if sum(counts) != math.prod(shape) or min(counts) < 0:
            raise ValueError(f"a mask's runs do not add up to {shape[1]} x {shape[0]} pixels")
        mask = _as_text(rle.frPyObjects(mask, *shape))
    x, y, width, height = rle.toBbox(mask).tolist()
    return from_box(x, y, width, height, kind, crowd) | {"mask": mask}


def from_label_image(labels: NDArray[Any]) -> dict[int, Object]:
    """The object of each positive number in [height, width], by that number. No mask is ever held whole."""
    flat = labels.T.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    runs, order = np.stack([starts, np.append(starts[1:], flat.size)], 1), flat[starts].argsort(kind="stable")
    numbers, firsts = np.unique(flat[starts][order], return_index=True)
    return {
        each: from_runs(np.trim_zeros(np.diff(own.ravel(), prepend=0, append=flat.size), "b").tolist(), labels.shape)
        for each, own in zip(numbers.tolist(), np.split(runs[order], firsts[1:]), strict=True)
        if each > 0
    }


def masks_in(labels: NDArray[Any], count: int) -> list[dict[str, Any]]:
    """The masks of the objects 1 to `count` in a label image. That of one which does not show is empty."""
    shown, hidden = from_label_image(labels), from_runs([labels.size], labels.shape)
    return [shown.get(number, hidden)["mask"] for number in range(1, count + 1)]


def _as_text(mask: Any) -> dict[str, Any]:
    """So that JSON can hold it."""
    return {"size": list(mask["size"]), "counts": mask["counts"].decode()}
