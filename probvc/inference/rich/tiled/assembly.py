"""From a tiled model's things to objects and their parts.

A thing is most often an object that is its own single part. In a tree it has parts, or it is a part and names its
`parent`'s centre. In a run of format 2, things of some kinds are parts of one object if they touch.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from probvc.config import RICHConfig
from probvc.data.source import Objects
from probvc.guides.rich import TreeGuide
from probvc.guides.rich.siblings import Siblings
from probvc.inference.rich.counts import count
from probvc.neighbours import point_tree

Labels = NDArray[Any]
_SAME = 0.25  # of a thing's width: two tiles that see one parent put its centre within this


def labels_per_thing(config: RICHConfig) -> int:
    """A thing's pixels are numbered in a row: its own, and then those of each part that it may have."""
    return 1 + config.parts_in_a_thing


def assembled(
    scene: dict[str, Any], config: RICHConfig, siblings: Siblings | None = None
) -> tuple[dict[str, Any], list[list[int]]]:
    """The scene of objects, and the numbers of each one's things."""
    things = scene["objects"]
    if config.things == "parts":
        families = _by_parent(things, _SAME * config.object_size)
        things = [{key: value for key, value in each.items() if key != "parent"} for each in things]
    else:
        families = siblings.families(things) if siblings else [[at] for at in range(len(things))]
        if len(families) == len(things):
            return scene, families
    objects = [_parent([things[at] for at in family]) for family in families]
    return scene | {"objects": objects, "count": count(objects)}, families


def with_masks(scene: dict[str, Any], labels: Labels, guide: TreeGuide) -> tuple[dict[str, Any], Labels, Labels]:
    """The `assembled` scene, and from the `labels` of its things, those of its objects and of its parts.

    `labels` become the parts' in place, since an image may be very large.
    """
    whole, families = assembled(scene, guide.model.config, guide.siblings)
    things, stride = scene["objects"], labels_per_thing(guide.model.config)
    if stride == 1 and len(families) == len(things):
        return whole, labels, labels
    owner, part = np.zeros((2, len(things), stride), labels.dtype)
    parts = 0
    for number, family in enumerate(families, start=1):
        for at in family:
            first, own = int(stride > 1), len(things[at]["parts"])
            owner[at], part[at, first : first + own] = number, range(parts + 1, parts + own + 1)
            parts += own
    objects, owner, part = np.empty_like(labels), np.append(0, owner), np.append(0, part)
    for of_objects, row in zip(objects, labels, strict=True):
        of_objects[:], row[:] = owner[row], part[row]
    return whole, objects, labels


def _by_parent(things: Objects, reach: float) -> list[list[int]]:
    sets = DisjointSet(range(len(things)))
    for a, b in point_tree(np.reshape([each["parent"] for each in things], (-1, 2))).query_pairs(reach):
        sets.merge(a, b)
    return sorted(map(sorted, sets.subsets()))


def _parent(things: Objects) -> dict[str, Any]:
    """It is as sure as its surest part, and of its largest one's kind."""
    if len(things) == 1:
        return things[0]
    corner, sides = np.reshape([each["box"] for each in things], (-1, 2, 2)).swapaxes(0, 1)
    low, high, area = corner.min(0), (corner + sides).max(0), sides.prod(1) + 1e-9
    x, y = np.average([(each["x"], each["y"]) for each in things], 0, area).round(2).tolist()
    box = np.round([*low, *(high - low)], 2).tolist()
    whole = {"x": x, "y": y, "size": max(box[2:]), "box": box, "parts": [each["parts"][0] for each in things]}
    return things[area.argmax()] | whole | {"probability": max(each["probability"] for each in things)}
