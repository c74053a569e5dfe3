"""Score RICH's objects against labels from another tool, in the source's pixels."""

import math
from typing import Any

import numpy as np

from probvc.data import Labels, Source
from probvc.data.labels.annotations.geometry import masks_in
from probvc.data.labels.region import holds
from probvc.data.notes import counted
from probvc.data.source import Objects
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.finding import find
from probvc.inference.rich.selection import Selection
from probvc.metrics import Detection, average_precision, score_centres

_DISC_DIAGONAL = math.sqrt(0.5)  # half the diagonal of a box, over its side


def labelled_scores(
    guide: RICHGuide, images: Source, labels: Labels, wanted: Selection, radius: float | None, limit: int | None
) -> dict[str, Any]:
    """What `evaluate --labels` prints, for the first `limit` of the labelled images."""
    indices = list(labels.objects)[:limit]
    reach = (guide.model.config.object_size or 0) / 2
    true = [_in_frame(labels.objects[index], images.shape(index), index, wanted, reach) for index in indices]
    scored = [each for scene in true for each in scene if not each["crowd"]]
    if not scored:
        raise InputError(f"the labels mark no object to find in {counted(len(indices), 'image')}, so there is no score")
    shapes = [key for key in ("box", "mask") if all(key in each for each in scored)]
    found, counts = [], []
    for scene, _, masks, *_ in find(guide, images, indices, wanted):
        found.append(objects := scene["objects"])
        counts.append(scene["count"])
        if "mask" in shapes:
            found[-1] = [
                a | {"mask": b} for a, b in zip(objects, masks_in(masks["objects"], len(objects)), strict=True)
            ]

    radius, rule = (radius, "as --radius says") if radius else _usual_radius(guide, found)
    tally = score_centres(found, true, radius)
    scores: dict[str, Any] = {"images": len(indices), "true_objects": tally.true, "found_objects": tally.found}
    scores |= {"rule": f"centres within {radius:.1f} pixels, {rule}", "radius": radius}
    scores |= _detection("", tally) | {"count_error": tally.count_error}
    scores["refused_images"] = sum(each["mean"] is None for each in counts)  # their objects count as missed
    intervals = [(each, len(scene)) for each, scene in zip(counts, true, strict=True) if each["low"] is not None]
    if intervals and len(scored) == sum(map(len, true)):  # a count includes what lies in crowds
        held = [each["low"] <= number <= each["high"] for each, number in intervals]
        width = float(np.mean([each["high"] - each["low"] for each, _ in intervals]))
        scores |= {"interval_coverage": float(np.mean(held)), "interval_width": width}
    if "box" in shapes:
        scores |= {"box_rule": "centres within half the diagonal of the true box"}
        scores |= _detection("box_rule_", score_centres(found, true))
    for key in shapes:
        precisions = average_precision(found, true, "box" if key == "box" else "mask")
        scores |= dict(zip((f"{key}_ap", f"{key}_ap50", f"{key}_ap75"), precisions, strict=True))
    if guide.lesson is not None:  # a run does better on the images that it was taught with
        scores["taught_images"] = sum(images.name(index) in guide.lesson.images for index in indices)
    unlabelled = len(images) - len(labels.objects)
    return scores | {
        "unlabelled_images": unlabelled,
        "unmatched_labels": len(labels.unmatched),
        "unmatched": labels.unmatched,
    }


def _in_frame(true: Objects, shape: tuple[int, int], index: int, wanted: Selection, reach: float) -> Objects:
    """Labels outside the region, or at an excluded edge, need not be found. A point extends as far as `reach`."""
    inside = None if wanted.region is None else wanted.region.mask(index)

    def is_excluded(item: dict[str, Any]) -> bool:
        x, y, width, height = item.get("box") or (item["x"] - reach, item["y"] - reach, 2 * reach, 2 * reach)
        at_edge = min(x, y, shape[1] - x - width, shape[0] - y - height) < 1
        return (wanted.exclude_edge and at_edge) or (inside is not None and not holds(inside, item["x"], item["y"]))

    return [each | {"crowd": True} if is_excluded(each) else each for each in true]


def _usual_radius(guide: RICHGuide, found: list[list[dict[str, Any]]]) -> tuple[float, str]:
    """Half the diagonal of the usual object's box. It owes nothing to the labels, which may be bare points."""
    if size := guide.model.config.object_size:
        return _DISC_DIAGONAL * size, "0.707 of the run's object size"
    sides = [max(each["box"][2:]) for scene in found for each in scene]
    return _DISC_DIAGONAL * max(1.0, float(np.median(sides or [0]))), "0.707 of the median found object's size"


def _detection(prefix: str, tally: Detection) -> dict[str, float]:
    return {f"{prefix}{name}": getattr(tally, name) for name in ("precision", "recall", "f1")}
