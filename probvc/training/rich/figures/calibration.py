"""Set the boxes' width and the count's interval by what is found in labelled images."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Objects
from probvc.guides.rich.lesson import Lesson
from probvc.neighbours import nearest_first, point_tree
from probvc.training.rich.figures.proposals import iou

_SAME = 0.3  # the IoU from which a found box and a label are of one thing
_PRIOR_OBJECTS, _PRIOR_MISTAKES = 10, 3  # as if so many more objects had been counted, without bias
_GAIN_SPREAD = 0.08  # the prior deviation of the gain from 1
_PRIOR_IMAGES = 4  # the weight of the dispersion that independent mistakes would have


class Trial(NamedTuple):
    """How an image's parse compares with its labels."""

    found: float
    """The summed probability of its objects, those in ignored regions included, as in a scene's count."""
    true: int
    hits: int
    mistakes: int
    """Objects that were missed, and those that were found without a label outside the ignored regions."""

    @classmethod
    def of(cls, objects: Objects, labels: Objects, window: NDArray[np.float64], size: float) -> Self:
        """Only what has its centre in the `window` (left, top, right, bottom) counts."""

        def inside(items: Objects, box: Sequence[float] | NDArray[np.float64]) -> NDArray[np.bool_]:
            return np.logical_and.reduce((_centres(items) >= box[:2]) & (_centres(items) < box[2:]), 1)

        things = [each for each in labels if not each["crowd"]]
        match, ours, theirs = matches(_centres(objects), things, size), inside(objects, window), inside(things, window)
        ours = np.where(match >= 0, np.append(theirs, False)[match], ours)  # a pair is on its label's side of a cut
        ignored = np.zeros(len(objects), bool)
        for x, y, width, height in (each["box"] for each in labels if each["crowd"] and "box" in each):
            ignored |= inside(objects, [x, y, x + width, y + height])
        hits, found = int((ours & (match >= 0)).sum()), np.array([each["probability"] for each in objects]) @ ours
        return cls(
            float(found), int(theirs.sum()), hits, int(theirs.sum() - hits + (ours & (match < 0) & ~ignored).sum())
        )


def matches(found: NDArray[np.floating], things: Objects, size: float) -> NDArray[np.intp]:
    """For each found centre, the index of its label, or -1. The rule is that of `score_centres`."""
    reach = [np.hypot(*each["box"][2:]) / 2 if "box" in each else 0.7 * size for each in things]
    near = point_tree(found).query_ball_point(centres := _centres(things), reach) if things else []
    rows, labels = np.array([(row, label) for label, each in enumerate(near) for row in each], int).reshape(-1, 2).T
    return nearest_first(rows, labels, np.linalg.norm(found[rows] - centres[labels], axis=1), len(found))


def calibrate(trials: Sequence[Trial], images: Sequence[str]) -> Lesson:
    """Each estimate is drawn towards a prior, since there may be only one image."""
    found, true, _, mistakes = np.array(trials).T
    gain = (true.sum() + _PRIOR_OBJECTS) / (found.sum() + _PRIOR_OBJECTS)
    # A bias that the images agree on is kept. One that comes from a single odd image mostly is not.
    variance = len(true) * np.var(true - gain * found, ddof=1) / (found.sum() + _PRIOR_OBJECTS) ** 2
    gain = 1 + (gain - 1) * _GAIN_SPREAD**2 / (_GAIN_SPREAD**2 + variance)
    # Independent mistakes would give the count a variance of one each. Those of one image seldom are independent.
    independent = (mistakes.sum() + _PRIOR_MISTAKES) / ((found + 1).sum() + _PRIOR_OBJECTS)
    freedom = _PRIOR_IMAGES + len(trials) - 1
    dispersion = (_PRIOR_IMAGES * independent + ((true - gain * found) ** 2 / (found + 1)).sum()) / freedom
    gain, dispersion, seen = (float(f"{each:.4g}") for each in (gain, dispersion, (found + 1).sum()))
    return Lesson(tuple(images), gain=gain, dispersion=dispersion, seen=seen, freedom=float(freedom))


def looseness(pairs: Iterable[tuple[Objects, Objects]]) -> float:
    """From each image's found and labelled objects, the log of how much wider than a found box its label usually is."""
    ratios = []
    for found, labels in pairs:
        ours, theirs = (
            np.reshape([each["box"] for each in own if "box" in each], (-1, 2, 2)) for own in (found, labels)
        )
        if len(ours) and len(theirs):
            fits = iou(theirs.cumsum(1).reshape(-1, 1, 4), ours.cumsum(1).reshape(-1, 4))
            paired = fits.max(1) > _SAME
            ratios += np.log(theirs[paired, 1] / ours[fits.argmax(1)[paired], 1]).mean(1).tolist()
    return float(np.median(ratios or 0) * len(ratios) / (len(ratios) + 1))


def held_out_f1(trials: Sequence[Trial]) -> float:
    *_, hits, mistakes = np.sum(trials, 0)
    return float(2 * hits / max(1, 2 * hits + mistakes))


def _centres(objects: Objects) -> NDArray[np.float64]:
    return np.reshape([(each["x"], each["y"]) for each in objects], (-1, 2))
