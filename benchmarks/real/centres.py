"""Score centres against COCO boxes, without probvc's own code.

A hit is a centre within half a true box's diagonal (the rule of the Atari literature), matched one to one, nearest
first. Boxes of the category "display" need not be found, and what is found inside them is not counted.
"""

import json
from pathlib import Path

import numpy as np


def of_boxes(boxes):
    boxes = np.reshape(boxes, (-1, 4))
    return boxes[:, :2] + boxes[:, 2:] / 2


def score(centres, truth):
    """`centres` maps a file name to [(x, y), ...]; `truth` is the path of a COCO file. Only those images are scored."""
    coco = json.loads(Path(truth).read_text())
    display = {each["id"] for each in coco["categories"] if each["name"] == "display"}
    boxes = {image["id"]: ([], []) for image in coco["images"]}
    for each in coco["annotations"]:
        boxes[each["image_id"]][each["category_id"] in display].append(each["bbox"])
    hits = found = wanted = miscount = 0
    images = [image for image in coco["images"] if image["file_name"] in centres]
    for image in images:
        true, ignored = (np.array(each, float).reshape(-1, 4) for each in boxes[image["id"]])
        points = np.array(centres[image["file_name"]], float).reshape(-1, 2)
        distance = np.linalg.norm(points[:, None] - true[:, :2] - true[:, 2:] / 2, axis=-1)
        pairs = np.argwhere(distance <= np.linalg.norm(true[:, 2:], axis=-1) / 2)
        matched, taken = np.zeros(len(points), bool), np.zeros(len(true), bool)
        for i, j in pairs[distance[tuple(pairs.T)].argsort(kind="stable")]:
            if not (matched[i] or taken[j]):
                matched[i] = taken[j] = True
        inside = (abs(points[:, None] - ignored[:, :2] - ignored[:, 2:] / 2) <= ignored[:, 2:] / 2 + 1).all(-1).any(-1)
        counted = (matched | ~inside).sum()
        hits, found, wanted = hits + matched.sum(), found + counted, wanted + len(true)
        miscount += abs(counted - len(true))
    return {
        "f1": 2 * hits / max(found + wanted, 1),
        "precision": hits / max(found, 1),
        "recall": hits / max(wanted, 1),
        "count_error": miscount / len(images),
        "true_count": wanted / len(images),
        "images": len(images),
    }
