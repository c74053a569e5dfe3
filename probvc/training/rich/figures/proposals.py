"""A first guess at the things in a `Figure`: each pixel votes for its thing's box, and the votes are pooled."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from probvc.neighbours import point_tree
from probvc.nn.rich.figures import ZOOM, Figure, FigureNet
from probvc.nn.rich.tiles import OBJECT_WIDTH, resample
from probvc.training.rich.figures.regions import boxes_of

_FAINT = 0.3  # the least probability of a pixel that votes
_AGREE = 0.45  # the IoU from which two boxes are of one thing
_HIDDEN = 0.25  # a thing is dropped if surer ones have this share of its pixels
_RIVALS = 4  # a pixel chooses among so many of the nearest peaks
_FEWEST_PIXELS = 5
_EDGE = 0.55  # a thing ends where the probability falls to this share of the highest nearby
_LARGEST = 4 * OBJECT_WIDTH  # no node is wider, and what is wider may be a dish that holds the things
_ZOOMS = 1, 0.65, 0.4

Array = NDArray[np.float32]


class Proposals(NamedTuple):
    labels: NDArray[np.int32]
    """[height, width]: the number from 1 of each pixel's thing, or 0."""
    boxes: Array
    """[things, 4]: left, top, right and bottom."""
    sureness: Array
    """[things], from 0 to 1: how far its pixels are sure, agree with each other, and fill the box that they name."""


def proposals_at_scales(net: FigureNet, x: Tensor) -> Proposals:
    """Those of an image and of smaller copies, in which large things show. Of two that overlap, the surer stays."""
    shape, found = (x.shape[2] // ZOOM, x.shape[3] // ZOOM), []
    for zoom in _ZOOMS:
        small = resample(x, (ZOOM * math.ceil(zoom * shape[0]), ZOOM * math.ceil(zoom * shape[1])))
        logit, place, log_half = (resample(each, shape) for each in net.read(small))
        found.append(proposals(Figure(logit, place, log_half - math.log(zoom))))
    labels = np.zeros(shape, np.int32)
    kept: list[list[float]] = []
    ranked = [(sureness, scale, at) for scale, each in enumerate(found) for at, sureness in enumerate(each.sureness)]
    for sureness, scale, at in sorted(ranked, reverse=True):
        left, top, right, bottom = box = found[scale].boxes[at].astype(int)
        window, mask = labels[top:bottom, left:right], found[scale].labels[top:bottom, left:right] == at + 1
        if (window[mask] > 0).mean() < _HIDDEN and window.size < _LARGEST**2:
            kept.append([*box, sureness])
            window[mask & (window == 0)] = len(kept)
    table = np.array(kept, np.float32).reshape(-1, 5)
    return Proposals(labels, table[:, :4], table[:, 4])


def proposals(figure: Figure) -> Proposals:
    """Of the first image."""
    chance, place, half = (
        each[0].cpu().numpy() for each in (figure.logit.sigmoid(), figure.place, figure.log_half.exp())
    )
    shape, inside = chance.shape[1:], chance[0] > _EDGE * ndimage.maximum_filter(chance[0], 7)
    rows, columns = np.nonzero(inside & (chance[0] > _FAINT))
    chance, half = chance[0, rows, columns], half[:, rows, columns].T
    centre = np.column_stack([columns, rows]) + 0.5 - place[:, rows, columns].T * half
    votes, labels = np.hstack([centre - half, centre + half]), np.zeros(shape, np.int32)
    if not len(votes):
        return Proposals(labels, np.zeros((0, 4), np.float32), np.zeros(0, np.float32))

    peaks = _peaks(votes, chance, shape)
    near = point_tree(peaks).query(votes, [*range(1, 1 + min(_RIVALS, len(peaks)))])[1]
    fit = iou(votes[:, None], peaks[near])
    owner, fit = 1 + near[np.arange(len(near)), fit.argmax(1)], fit.max(1)
    owner *= fit > _AGREE / 2
    owner *= np.bincount(owner)[owner] >= _FEWEST_PIXELS
    kept, owner = np.unique(np.append(0, owner), return_inverse=True)
    labels[rows, columns] = owner = owner[1:]
    boxes = boxes_of(labels)
    agreement = (np.bincount(owner, chance * fit) / np.bincount(owner).clip(1))[1:]
    return Proposals(labels, boxes, (agreement * iou(boxes, peaks[kept[1:] - 1])).astype(np.float32))


def _peaks(votes: Array, chance: Array, shape: tuple[int, ...]) -> Array:
    """The mean vote around each place where many centres gather, unless a stronger peak has nearly that box."""
    x, y = ((votes[:, :2] + votes[:, 2:]) / 2).astype(int).clip(0, np.array(shape[::-1]) - 1).T
    sums = np.zeros((5, *shape), np.float32)
    for plane, values in zip(sums, [1, *votes.T], strict=True):
        np.add.at(plane, (y, x), chance * values)
    sums = ndimage.gaussian_filter(sums, (0, 1, 1), truncate=2)
    strength, *corners = sums[:, (sums[0] == ndimage.maximum_filter(sums[0], 3)) & (sums[0] >= min(0.3, sums[0].max()))]
    peaks = (np.array(corners) / strength).T[np.argsort(-strength)]
    near = point_tree(peaks).query(peaks, [*range(1, 1 + min(2 * _RIVALS, len(peaks)))])[1]
    beaten = (iou(peaks[:, None], peaks[near]) > _AGREE) & (near < np.arange(len(peaks))[:, None])
    return peaks[~beaten.any(1)]


def iou(a: NDArray[Any], b: NDArray[Any]) -> Array:
    """Of boxes [..., 4]."""
    both = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    return both / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - both + 1e-9)
