"""Points, boxes, outlines and masks as objects. The first pixel reaches from 0 to 1, so its centre is at 0.5."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from probvc.data.labels.masks import count_pieces
from probvc.errors import InputError

Object = dict[str, Any]
Shape = tuple[int, int]
"""An image's (height, width)."""

OWN_MARK = "probvc"
"""It marks the outlines that probvc wrote. Each is one object, on the file's stored pixels."""

_ELLIPSE_CORNERS = 64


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


def numbers(values: Iterable[Any]) -> list[float]:
    return [number(value) for value in values]


def lies_in(item: Object, shape: Shape) -> bool:
    """Whether an object's centre is within a pixel of the image."""
    return -1 <= item["x"] <= shape[1] + 1 and -1 <= item["y"] <= shape[0] + 1


def from_point(x: float, y: float, kind: str = "", crowd: bool = False) -> Object:
    return {"x": x, "y": y, "kind": kind, "crowd": crowd}


def from_box(x: float, y: float, width: float, height: float, kind: str = "", crowd: bool = False) -> Object:
    if min(width, height) < 0:
        raise ValueError(f"a box is {width:g} wide and {height:g} high")
    return from_point(x + width / 2, y + height / 2, kind, crowd) | {"box": [x, y, width, height]}


def from_corners(x0: float, y0: float, x1: float, y1: float, kind: str = "", crowd: bool = False) -> Object:
    """A box that was dragged in any direction."""
    return from_box(min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0), kind, crowd)


def from_polygons(polygons: Sequence[Any], shape: Shape, kind: str = "", crowd: bool = False) -> Object:
    """One object, from the x, y, x, y, ... around each of its pieces."""
    outlines = [np.reshape(each, (-1, 2)) for each in polygons]
    corners = np.concatenate(outlines)
    found = from_corners(*corners.min(0).tolist(), *corners.max(0).tolist(), kind, crowd)  # type: ignore[call-arg]
    # Each step along an outline takes memory, so a wild corner is brought near.
    if drawn := [each.clip(-max(shape), 2 * max(shape)).ravel().tolist() for each in outlines if len(each) > 2]:
        found["mask"] = _as_text(rle.merge(rle.frPyObjects(drawn, *shape)))
    return found


def from_rectangle(box: Sequence[float], degrees: float, pivot: Sequence[float], shape: Shape, kind: str) -> Object:
    """A box [x, y, width, height] that is turned clockwise about `pivot`."""
    if not degrees % 360:
        return from_box(box[0], box[1], box[2], box[3], kind)
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * box[2:] + box[:2]
    return from_polygons([_rotated(corners - pivot, degrees) + pivot], shape, kind)


def from_ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float, shape: Shape, kind: str) -> Object:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    outline = np.stack([np.cos(angles), np.sin(angles)], 1) * radii
    return from_polygons([_rotated(outline, degrees) + centre], shape, kind)


def _rotated(points: NDArray[Any], degrees: float) -> NDArray[Any]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points @ [[cos, sin], [-sin, cos]]).round(9)


def from_rings(rings: Sequence[Any], shape: Shape, kind: str = "") -> Object:
    """One object, from closed outlines [corners, 2]. An outline inside another is a hole."""
    outlines = [np.array(ring, float)[:, :2] for ring in rings]
    if not all(np.isfinite(outline).all() for outline in outlines):
        raise ValueError("a corner of an outline is not a number")
    found = from_polygons(outlines, shape, kind)
    if len(outlines) == 1 or "mask" not in found:
        return found
    # Each outline is filled in a patch of its own, since an image may be large and have thousands.
    filled = np.zeros(shape, bool)
    for outline in outlines:
        left, top = np.floor(outline.min(0)).clip(0, shape[::-1]).astype(int).tolist()
        right, bottom = np.ceil(outline.max(0)).clip(0, shape[::-1]).astype(int).tolist()
        if len(outline) > 2 and right > left and bottom > top:
            near = outline.clip(-max(shape), 2 * max(shape)) - (left, top)
            patch = rle.decode(rle.frPyObjects([near.ravel().tolist()], bottom - top, right - left))
            filled[top:bottom, left:right] ^= patch[..., 0] > 0
    x, y, width, height = found["box"]
    left, top = max(0, int(x)), max(0, int(y))
    patch = filled[top : max(0, math.ceil(y + height)), left : max(0, math.ceil(x + width))]
    drawn = from_patch(patch, left, top, shape)
    return found | {"mask": drawn["mask"], "pieces": count_pieces(patch)}


def from_patch(patch: NDArray[Any], left: int, top: int, shape: Shape, kind: str = "") -> Object:
    """From the part of a mask whose first pixel is at `left` and `top`. What lies beyond the image is cut off."""
    height, width = shape
    inside = patch[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)] > 0
    columns, rows = np.nonzero(np.diff(inside.T, axis=1, prepend=False, append=False))
    edges, repeats = np.unique((columns + max(0, left)) * height + rows + max(0, top), return_counts=True)
    edges = edges[repeats == 1]  # a run may go on from the foot of one column to the head of the next
    return from_runs(np.trim_zeros(np.diff(edges, prepend=0, append=height * width), "b").tolist(), shape, kind)


def mask_of(item: Object, shape: Shape) -> Any:
    """An object's mask, or else that of its box."""
    x, y, width, height = item["box"]
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return item.get("mask") or from_polygons([corners], shape)["mask"]


def patch_of(mask: Any) -> tuple[NDArray[Any], int, int]:
    """The pixels in a mask's box, and that box's left and top."""
    left, top, width, height = rle.toBbox(mask).astype(int).tolist()
    return rle.decode(mask)[top : top + height, left : left + width], left, top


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


def as_one_object(item: Object) -> Object:
    """An outline that is known to be no region, and not to stand for several objects."""
    return item | {"role": "detection", "pieces": 1}


def grouped(shapes: Iterable[tuple[Any, Object]]) -> list[Object]:
    """Objects from shapes and their groups, which are None for a shape by itself.

    The areas of one group and class are one object. Points in a group with an area are its key points, and no objects.
    """
    shapes = list(shapes)
    with_area = {group for group, each in shapes if group is not None and "box" in each}
    parts: dict[Any, list[Object]] = {}
    for at, (group, each) in enumerate(shapes):
        if group not in with_area:
            parts[at] = [each]
        elif "box" in each:
            parts.setdefault((group, each["kind"]), []).append(each)
    return [_merged(each) for each in parts.values()]


def _merged(areas: Sequence[Object]) -> Object:
    if len(areas) == 1:
        return areas[0]
    boxes = np.array([each["box"] for each in areas])
    (left, top), (right, bottom) = boxes[:, :2].min(0).tolist(), (boxes[:, :2] + boxes[:, 2:]).max(0).tolist()
    masks = [each["mask"] for each in areas if "mask" in each]
    whole = from_corners(left, top, right, bottom, areas[0]["kind"], areas[0]["crowd"])
    return whole | ({"mask": _as_text(rle.merge(masks))} if masks else {})


def _as_text(mask: Any) -> dict[str, Any]:
    """So that JSON can hold it."""
    return {"size": list(mask["size"]), "counts": mask["counts"].decode()}
