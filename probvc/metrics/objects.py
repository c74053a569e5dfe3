"""Scores of found objects against labelled ones. Each image has a list of dicts, as `parse` and `read_labels` give."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.errors import InputError, finite_number, finite_numbers, need
from probvc.metrics.detection import Detection
from probvc.neighbours import nearest_first

Scene = Sequence[Mapping[str, Any]]
"""The objects of one image."""

_SLACK = 1e-3  # of a pixel: formats round their numbers differently, which must not decide a match


class AveragePrecision(NamedTuple):
    """COCO's average precision, from 0 to 1."""

    mean: float
    """Over the IoU thresholds 0.5, 0.55, ... 0.95."""
    at_50: float
    """Where a match needs an IoU of 0.5."""
    at_75: float
    """Where it needs 0.75."""


def score_centres(found: Sequence[Scene], true: Sequence[Scene], radius: float | None = None) -> Detection:
    """Match the centres of found objects to those of true ones, one to one, nearest pairs first. Classes play no part.

    A true object with `crowd` need not be found. What is left unmatched does not count if it lies within a pixel of a
    crowd's mask, or of its box if it has no mask, or within `radius` of a crowd that is only a point.

    Args:
        found: For each image, objects with `x` and `y`.
        true: The labelled objects of the same images, with `x` and `y` and perhaps `box` and `crowd`.
        radius: How far apart a pair may be, in pixels. Then only the labels' centres matter, so that every format
            gives the same scores. None allows half the diagonal of each true `box`.

    Returns:
        A `Detection`, which has `precision`, `recall`, `f1` and `count_error`.

    Example:
        >>> true = [[{"x": 5, "y": 5, "box": [2, 1, 6, 8]}], []]
        >>> tally = score_centres([[{"x": 9, "y": 5}], [{"x": 0, "y": 0}]], true)
        >>> tally.precision, tally.recall, tally.count_error
        (0.5, 1.0, 0.5)
    """
    from probvc.neighbours import point_tree

    _check_images(found, true)
    if radius is not None and finite_number(radius, "radius") <= 0:
        raise InputError(f"radius must be a positive number of pixels, not {radius}")
    tally = Detection()
    for ours, labelled in zip(found, true, strict=True):
        wanted = [each for each in labelled if not each.get("crowd")]
        points, centres = _centres(ours), _centres(wanted)
        if radius is None and not all(each.get("box") is not None for each in wanted):
            raise InputError("these labels are points, so say with radius how near to them an object must be found")
        reach = np.full(len(wanted), radius) if radius else np.linalg.norm(_boxes(wanted)[:, 2:], axis=1) / 2
        near = point_tree(points).query_ball_point(centres, reach + _SLACK)
        rows, columns = np.array([(row, at) for at, each in enumerate(near) for row in each], int).reshape(-1, 2).T
        distance = np.linalg.norm(points[rows] - centres[columns], axis=1)
        matched = nearest_first(rows, columns, (distance / _SLACK).round(), len(points)) >= 0

        spare = points[~matched]
        for crowd in (each for each in labelled if each.get("crowd")):
            spare = spare[~_lie_on(spare, crowd, radius or 1)]
        counted = int(matched.sum()) + len(spare)
        tally += Detection(1, counted, len(wanted), int(matched.sum()), abs(counted - len(wanted)))
    return tally


def _lie_on(points: NDArray[np.float64], crowd: Mapping[str, Any], radius: float) -> NDArray[np.bool_]:
    from pycocotools import mask as rle

    if crowd.get("mask") and len(points):
        squares = np.concatenate([points - 1, np.full_like(points, 2)], 1)
        return rle.iou(rle.frPyObjects(squares, *crowd["mask"]["size"]), [crowd["mask"]], [True])[:, 0] > 0
    if "box" not in crowd:
        return np.linalg.norm(points - (crowd["x"], crowd["y"]), axis=1) <= radius + _SLACK
    corner, size = np.reshape(crowd["box"], (2, 2))
    return np.all(abs(points - corner - size / 2) <= size / 2 + 1 + _SLACK, axis=1)


def average_precision(
    found: Sequence[Scene], true: Sequence[Scene], of: Literal["box", "mask"] = "box", *, by_kind: bool = False
) -> AveragePrecision:
    """COCO's average precision, as pycocotools works it out, but without its limit of 100 objects in an image.

    Args:
        found: For each image, objects with a `probability` to rank them by, and a `box` or a `mask`.
        true: The labelled objects of the same images, with a `box` or a `mask` and perhaps `crowd`.
        of: Compare each `box`, which is [x, y, width, height], or each `mask`, in COCO's run-length encoding.
        by_kind: Match only objects of one `kind`, and average over the true kinds. Otherwise all are of one class.

    Returns:
        An `AveragePrecision`.

    Example:
        >>> found = [[{"box": [0, 0, 10, 6.2], "probability": 0.9}]]
        >>> np.round(average_precision(found, [[{"box": [0, 0, 10, 10]}]]), 3).tolist()
        [0.3, 1.0, 0.0]
    """
    from pycocotools.cocoeval import COCOeval

    _check_images(found, true)
    if of not in ("box", "mask"):
        raise InputError(f"of must be 'box' or 'mask', not {of!r}")
    labelled, true = true, [[each for each in scene if of in each or not each.get("crowd")] for scene in true]
    for side, scenes, keys in ("found", found, [of, "probability"]), ("true", true, [of]):
        for key in keys + ["kind"] * by_kind:
            if any(each.get(key) is None for scene in scenes for each in scene):
                raise InputError(f"average precision needs the {key} of every {side} object")
    if all(each.get("crowd") for scene in true for each in scene):
        raise InputError("average precision needs at least one true object")
    if of == "mask" and any(
        len({tuple(each[of]["size"]) for each in (*a, *b)}) > 1 for a, b in zip(found, true, strict=True)
    ):
        raise InputError("the masks of one image differ in size")

    if of == "box":
        found = [_off_bare_masks(ours, theirs) for ours, theirs in zip(found, labelled, strict=True)]
    kinds = sorted({str(each["kind"]) for scene in (*true, *found) for each in scene}) if by_kind else []
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its progress
        scoring = COCOeval(_as_coco(true, kinds), _as_coco(found, kinds), "bbox" if of == "box" else "segm")
        scoring.params.maxDets = [max(1, *map(len, found))]
        scoring.params.areaRng, scoring.params.areaRngLbl = [[0, np.inf]], ["all"]
        scoring.evaluate()
        scoring.accumulate()
    precision = scoring.eval["precision"][..., 0, 0]  # [thresholds, recalls, kinds], and -1 for a kind with no truth
    by_threshold = precision[..., precision[0, 0] >= 0].mean((1, 2))
    return AveragePrecision(float(by_threshold.mean()), float(by_threshold[0]), float(by_threshold[5]))


def _off_bare_masks(found: Scene, true: Scene) -> Scene:
    """The found boxes whose centres lie on no crowd that has only a mask, such as what surrounds a labelled region."""
    for crowd in (each for each in true if each.get("crowd") and "mask" in each and "box" not in each):
        boxes = _boxes(found)
        unscored = _lie_on(boxes[:, :2] + boxes[:, 2:] / 2, crowd, 1)
        found = [each for each, out in zip(found, unscored, strict=True) if not out]
    return found


def _as_coco(scenes: Sequence[Scene], kinds: list[str]) -> Any:
    from pycocotools.coco import COCO

    objects = [(image, each) for image, scene in enumerate(scenes) for each in scene]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image, "height": 0, "width": 0} for image in range(len(scenes))],  # masks have their sizes
        "categories": [{"id": kind} for kind in range(max(1, len(kinds)))],
        "annotations": [
            {"id": number, "image_id": image, "category_id": kinds.index(str(each["kind"])) if kinds else 0}
            | {"bbox": list(each.get("box") or ()), "segmentation": each.get("mask"), "area": 1}
            | {"score": each.get("probability"), "iscrowd": int(each.get("crowd", False))}
            for number, (image, each) in enumerate(objects, start=1)  # pycocotools takes the id 0 for no match
        ],
    }
    coco.createIndex()
    return coco


def _check_images(found: Sequence[Scene], true: Sequence[Scene]) -> None:
    for name, scenes in ("found", found), ("true", true):
        need(scenes, Sequence, f"{name} must be a list, with a list of objects for each image")
        for scene in scenes:
            need(scene, Sequence, f"{name} must have a list of objects for each image")
            for each in scene:
                _check_object(each, name)
    if len(found) != len(true) or not len(true):
        raise InputError(f"found and true must each list the same images, but have {len(found)} and {len(true)}")


def _check_object(each: Mapping[str, Any], name: str) -> None:
    need(each, Mapping, f"a {name} object must be a dict")
    if (box := each.get("box")) is not None and min(finite_numbers(box, 4, "a box is [x, y, width, height]")[2:]) < 0:
        raise InputError(f"a box is [x, y, width, height], with no negative side, not {list(box)}")
    if each.get("probability") is not None:
        finite_number(each["probability"], "probability")
    if (mask := each.get("mask")) is not None and not (isinstance(mask, Mapping) and {"size", "counts"} <= set(mask)):
        raise InputError("a mask must be in COCO's run-length encoding: a dict with size and counts")


def _centres(objects: Scene) -> NDArray[np.float64]:
    """An object with an empty mask has no centre, and is none."""
    if not all("x" in each and "y" in each for each in objects):
        raise InputError("every object needs an x and a y")
    points = [(each["x"], each["y"]) for each in objects if each["x"] is not None]
    return np.array([finite_numbers(point, 2, "centres must be finite numbers") for point in points]).reshape(-1, 2)


def _boxes(objects: Scene) -> NDArray[np.float64]:
    return np.array([each["box"] for each in objects], float).reshape(-1, 4)
