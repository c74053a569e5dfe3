"""Gather a tiled model's nodes, each of which is parsed as an object of one part, into objects of several."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Objects
from probvc.guides.rich.siblings import Siblings
from probvc.inference.rich.counts import count

Labels = NDArray[Any]


def assembled(scene: dict[str, Any], siblings: Siblings | None) -> tuple[dict[str, Any], list[list[int]]]:
    """The scene with its siblings joined, and the numbers of each object's nodes."""
    nodes = scene["objects"]
    families = siblings.families(nodes) if siblings else [[at] for at in range(len(nodes))]
    if len(families) == len(nodes):
        return scene, families
    objects = [_parent([nodes[at] for at in family]) for family in families]
    return scene | {"objects": objects, "count": count(objects)}, families


def relabelled(labels: Labels, families: list[list[int]], nodes: int) -> tuple[Labels, Labels]:
    """From the `labels` of nodes, those of objects and of parts. Nodes in no family are left out.

    `labels` become the parts' in place, since an image may be very large.
    """
    kept = [at for family in families for at in family]
    if kept != list(range(nodes)):
        part = np.zeros(1 + nodes, labels.dtype)
        part[1:][kept] = range(1, 1 + len(kept))
        for row in labels:
            row[:] = part[row]
    if len(families) == len(kept):
        return labels, labels
    owner = np.repeat(np.arange(1 + len(families), dtype=labels.dtype), [1, *map(len, families)])
    objects = np.empty_like(labels)
    for row, parts in zip(objects, labels, strict=True):
        row[:] = owner[parts]
    return objects, labels


def _parent(nodes: Objects) -> dict[str, Any]:
    """It is as sure as its surest part, and of its largest one's kind."""
    if len(nodes) == 1:
        return nodes[0]
    corner, sides = np.reshape([node["box"] for node in nodes], (-1, 2, 2)).swapaxes(0, 1)
    low, high, area = corner.min(0), (corner + sides).max(0), sides.prod(1) + 1e-9
    x, y = np.average([(node["x"], node["y"]) for node in nodes], 0, area).round(2).tolist()
    box = np.round([*low, *(high - low)], 2).tolist()
    whole = {"x": x, "y": y, "size": max(box[2:]), "box": box, "parts": [node["parts"][0] for node in nodes]}
    return nodes[area.argmax()] | whole | {"probability": max(node["probability"] for node in nodes)}
