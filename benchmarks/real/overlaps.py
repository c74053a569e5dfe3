"""Score boxes and masks by their overlap with the true ones, without probvc's own code.

Objects are matched one to one, best first, where their intersection over union (IoU) reaches .5. Every score is
pooled over the images.

    box_f1, mask_f1  the share of all objects, found and true, that are matched
    pq               the panoptic quality: mask_f1, with each match weighed by its IoU
    count_error      the sum of the counts' errors, as a share of the true total
"""

from collections import Counter

import numpy as np
from sklearn.metrics.cluster import contingency_matrix


def matched(iou):
    """The IoU of each pair that is matched."""
    rows, columns, kept = set(), set(), []
    for row, column in sorted(np.argwhere(iou >= 0.5).tolist(), key=lambda pair: -iou[*pair]):
        if row not in rows and column not in columns:
            rows.add(row)
            columns.add(column)
            kept.append(iou[row, column])
    return kept


def box_iou(found, true):
    """[found, true], of boxes that are x, y, width and height."""
    start = np.maximum(found[:, None, :2], true[:, :2])
    end = np.minimum(found[:, None, :2] + found[:, None, 2:], true[:, :2] + true[:, 2:])
    both = (end - start).clip(0).prod(-1)
    return both / (found[:, 2:].prod(1)[:, None] + true[:, 2:].prod(1) - both + 1e-9)


def mask_iou(found, true):
    """[found, true], of the objects in two label images."""
    both = contingency_matrix(np.append(0, found), np.append(0, true))  # so the first label is always the background
    return (both / (both.sum(1, keepdims=True) + both.sum(0) - both))[1:, 1:]


def score_boxes(pairs):
    """`pairs` yields each image's found and true boxes."""
    sums = Counter()
    for found, true in pairs:
        hits = len(matched(box_iou(np.reshape(found, (-1, 4)), true)))
        sums.update(hits=hits, found=len(found), true=len(true), miscount=abs(len(found) - len(true)), images=1)
    return {
        "box_f1": 2 * sums["hits"] / max(sums["found"] + sums["true"], 1),
        "count_error": sums["miscount"] / max(sums["true"], 1),
        **{name: sums[name] for name in ("found", "true", "images")},
    }


def score_masks(pairs):
    """`pairs` yields each image's found and true label images."""
    matches, objects = [], 0
    for found, true in pairs:
        iou = mask_iou(found, true)
        matches += matched(iou)
        objects += sum(iou.shape)
    return {"mask_f1": 2 * len(matches) / max(objects, 1), "pq": 2 * sum(matches) / max(objects, 1)}
