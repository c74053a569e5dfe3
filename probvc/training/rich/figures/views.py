"""Pieces of the training images at the tokenizer's scale, with whatever a user has marked in them."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from probvc.data import Source
from probvc.data.labels.annotations.geometry import patch_of
from probvc.data.source import Objects
from probvc.inference.batching import as_tensor, spread
from probvc.neighbours import point_tree
from probvc.nn.rich.figures import ZOOM, FigureNet
from probvc.nn.rich.tiles import OBJECT_WIDTH, STRIDE, resample
from probvc.training.rich.figures.proposals import iou, proposals
from probvc.training.rich.figures.regions import Labels

SIDE = 168  # in the model's pixels: ten objects
UNKNOWN = -1
_TRIED, _FULLEST, _OTHERS = 100, 16, 24
_OUTLINE_ZOOMS = 1, 0.7, 1.4, 2
_SAME = 0.5  # the IoU from which the tokenizer's thing is the one in a user's box


class View(NamedTuple):
    x: Float[Tensor, "1 3 2*height 2*width"]
    marked: Labels
    """[height, width]: the number from 1 of a thing that the user has marked, 0 for stuff, or else `UNKNOWN`."""
    corner: NDArray[np.float64]
    """Its left and top in the image's pixels."""
    zoom: NDArray[np.float64]
    """The model's pixels for each of the image's, in x and y."""
    image: int = -1
    """Its image's index, or -1 for one in which something is marked."""


def view_of(pixels: NDArray[np.generic], middle: NDArray[np.float64], object_size: float) -> View:
    """The piece of an image [height, width, 3] around a point (x, y), moved so as to lie within it."""
    extent, zoom = np.array(pixels.shape[1::-1]), OBJECT_WIDTH / object_size
    sides = np.minimum(extent, math.ceil(SIDE / zoom))
    corner = (middle - sides / 2).clip(0, extent - sides).round().astype(int)
    width, height = (STRIDE * (sides * zoom / STRIDE).round().clip(1)).astype(int).tolist()
    x = as_tensor(pixels[corner[1] : corner[1] + sides[1], corner[0] : corner[0] + sides[0]])
    unmarked = np.full((height, width), UNKNOWN, np.int32)
    return View(resample(x, (ZOOM * height, ZOOM * width)), unmarked, corner, np.array([width, height]) / sides)


def some_views(
    images: Source, object_size: float, count: int, rng: np.random.Generator, without: Collection[int] = ()
) -> Iterator[View]:
    """Up to `count` from random places, and no more of an image than would cover it."""
    others = [index for index in range(len(images)) if index not in without]
    indices = [others[at] for at in spread(len(others), count)] if others else []
    for index in indices:
        pixels = images.full_depth(index)
        extent = np.array(pixels.shape[1::-1])
        room = math.ceil((extent * OBJECT_WIDTH / object_size / SIDE).clip(1).prod() - 0.3)
        for _ in range(min(room, count // len(indices))):
            yield view_of(pixels, rng.random(2) * extent, object_size)._replace(image=index)


def telling_views(
    net: FigureNet,
    images: Source,
    object_size: float,
    rng: np.random.Generator,
    without: Collection[int] = (),
    more: Source | None = None,
) -> list[View]:
    """Those that hold the most things, since some images are nearly empty; and others at random, for their stuff."""
    share = len(images) / (len(images) + len(more or ()))
    views = list(some_views(images, object_size, math.ceil(share * _TRIED), rng, without))
    for view in () if more is None else some_views(more, object_size, math.ceil((1 - share) * _TRIED), rng):
        views.append(view._replace(image=len(images) + view.image))
    order = np.argsort([-(proposals(net.read(view.x)).sureness ** 3).sum() for view in views])
    return [views[at] for at in (*order[:_FULLEST], *rng.permutation(order[_FULLEST:])[:_OTHERS])]


def marked_views(
    net: FigureNet, pixels: NDArray[np.generic], objects: Objects, size: float, whole: bool, most: int | None = None
) -> list[View]:
    """Views that hold all of the marked `objects`. If the image is labelled as a `whole`, all else in it is stuff,
    and the `most` views that hold most are kept."""
    extent, side = np.array(pixels.shape[1::-1]), SIDE * size / OBJECT_WIDTH
    middles = [np.array([each["x"], each["y"]]) for each in objects if not each["crowd"]]
    if whole:
        across, down = ((np.arange(count) + 0.5) / count for count in np.ceil(extent / side))
        grid = np.array([extent * [x, y] for y in down for x in across])
        held = np.bincount(point_tree(grid).query(np.reshape(middles, (-1, 2)))[1], minlength=len(grid))
        middles = list(grid[np.sort(np.argsort(-held, kind="stable")[:most])])
    return [_marked(net, view_of(pixels, middle, size), objects, size, whole) for middle in middles]


def _marked(net: FigureNet, view: View, objects: Objects, size: float, whole: bool) -> View:
    marked = np.full_like(view.marked, 0 if whole else UNKNOWN)
    boxes = [each.get("box") or [each["x"] - size / 2, each["y"] - size / 2, size, size] for each in objects]
    for at in np.argsort([-width * height for *_, width, height in boxes]):  # small things last, since boxes overlap
        each, corners = objects[at], ((np.reshape(boxes[at], (2, 2)).cumsum(0) - view.corner) * view.zoom).round()
        left, top, right, bottom = box = corners.clip(0, marked.shape[::-1]).astype(int).ravel()
        if left == right or top == bottom:
            continue
        if each["crowd"]:
            marked[top:bottom, left:right] = UNKNOWN
        elif "mask" in each:
            (x, y), (width, height) = (box[:2] - corners[0]).astype(int), np.diff(corners, axis=0)[0].astype(int)
            inside = _stretched(patch_of(each["mask"])[0], width, height)[y:, x:][: bottom - top, : right - left]
            marked[top:bottom, left:right][inside] = at + 1
        else:
            window, inside = _outline(net, view, box, "box" in each)
            marked[window][inside] = at + 1
    return view._replace(marked=marked)


def _stretched(mask: NDArray[np.generic], width: int, height: int) -> NDArray[np.bool_]:
    return resample(torch.from_numpy(mask.astype(np.float32))[None], (height, width))[0].numpy() >= 0.5


def _outline(
    net: FigureNet, view: View, box: NDArray[np.int64], drawn: bool
) -> tuple[tuple[slice, slice], NDArray[np.bool_]]:
    """The window and the mask of the thing in a box: what the tokenizer sees there at some scale, or else an ellipse.

    It is stretched to fill a box that the user has `drawn`. A box that stands for a point only says where to look.
    """
    reach = round(0.7 * (box[2:] - box[:2]).max()) + STRIDE
    (left, top), (right, bottom) = corners = np.clip([box[:2] - reach, box[2:] + reach], 0, view.marked.shape[::-1])
    x = view.x[..., ZOOM * top : ZOOM * bottom, ZOOM * left : ZOOM * right]
    across, down = np.ogrid[-1:1:30j, -1:1:30j]
    best, mask, place = _SAME if drawn else _SAME / 4, np.hypot(across, down) < 1.03, box
    for zoom in _OUTLINE_ZOOMS:
        found = proposals(
            net.read(resample(x, (ZOOM * math.ceil(zoom * (bottom - top)), ZOOM * math.ceil(zoom * (right - left)))))
        )
        boxes = found.boxes / zoom + np.tile(corners[0], 2)
        if len(boxes) and (fits := iou(boxes, box)).max() > best:
            best, (a, b, c, d) = fits.max(), found.boxes[at := fits.argmax()].astype(int)
            mask = found.labels[b:d, a:c] == at + 1
            place = (
                box
                if drawn
                else np.append(np.floor(boxes[at, :2]), np.ceil(boxes[at, 2:]).clip(0, corners[1])).astype(int)
            )
        if best > 0.75:
            break
    return np.s_[place[1] : place[3], place[0] : place[2]], _stretched(mask, *(place[2:] - place[:2]))
