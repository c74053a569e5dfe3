"""Narrow the tokenizer from things of every kind to those of one, by rounds of self-training.

In each round it proposes things in some views. Those that are sure, and look like the examples, become its labels.
Whatever looks like them but is not sure stays unknown, and all else is stuff.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import Tensor
from torch.nn.functional import avg_pool2d

from probvc.nn.rich.figures import ZOOM, FigureNet
from probvc.training.rich.figures.gallery import kinds_seen
from probvc.training.rich.figures.likeness import Population, describe, describe_stuff, planes_of
from probvc.training.rich.figures.proposals import Proposals, iou, proposals_at_scales
from probvc.training.rich.figures.regions import Array, Labels, boxes_of, trimmed
from probvc.training.rich.figures.tuning import VariedCrops, tune
from probvc.training.rich.figures.views import UNKNOWN, View

_STEPS, _RATE = 100, 1e-3  # of a round
_LIKE, _UNLIKE = 0.6, 0.4  # a thing is wanted above the first likeness, and stuff below the second
_SURE_AT_FIRST, _SURE = 0.3, 0.45  # a wanted thing's least sureness ...
_OF_THE_SUREST = 0.65  # ... unless this share of the surest ones' is less, as with long, thin things
_FROM_EXAMPLES, _FROM_LABELS = 0.15, 0.5  # shares of the crops
_TIGHTEST, _LOOSEST = -0.2, 0.1


class Start(NamedTuple):
    """What the tokenizer saw before it was tuned."""

    sureness: float
    """That of the surest tenth of the wanted kind."""
    rivals: float
    """The share of the sure things that are of other kinds."""
    looseness: float
    """The log of how much wider than its outlines the user draws boxes."""
    kinds: list[Tensor]
    """Pictures of the surest things, wanted or not, in a batch for each cluster."""


def survey(net: FigureNet, views: Sequence[View], deep: Sequence[Tensor]) -> tuple[list[Proposals], Population]:
    found, things, stuff = [proposals_at_scales(net, view.x) for view in views], [], []
    for view, features, each in zip(views, deep, found, strict=True):
        things.append(describe(planes := planes_of(view, features), each.labels))
        stuff.append(describe_stuff(planes, np.append(0, each.sureness)[each.labels] > 0.4))
    return found, Population(np.vstack(things), np.concatenate([each.sureness for each in found]), np.vstack(stuff))


def adapt(
    net: FigureNet, views: Sequence[View], deep: Sequence[Tensor], steps: int, rounds: int = 3
) -> tuple[list[Labels], Start]:
    """Tune `net` in place, in rounds of up to a quarter of a run's `steps`. Returns the labels of the last."""
    examples = [
        describe(planes_of(view, features), view.marked.clip(0))[np.unique(view.marked[view.marked > 0]) - 1]
        for view, features in zip(views, deep, strict=True)
        if view.marked.max() > 0
    ]
    for number in range(rounds):
        found, population = survey(net, views, deep)
        likeness = population.likeness(np.vstack(examples) if examples else population.surest())
        alike = population.sureness[likeness > _LIKE]
        surest = float(np.quantile(alike, 0.9)) if len(alike) else 0.0
        if number == 0:
            found = [_without_halos(*pair) for pair in zip(found, views, strict=True)]
            weight = (population.sureness - 0.5).clip(0) ** 2
            rivals = float(weight @ (likeness < _UNLIKE) / (weight.sum() + 1e-9))
            start = Start(surest, rivals, _looseness(found, views), kinds_seen(found, views, population))
        sure = min(_SURE if number else _SURE_AT_FIRST, _OF_THE_SUREST * surest)
        each_own = np.split(likeness, np.cumsum([len(each.boxes) for each in found]))
        labels = _doubting([_guessed(*pair, sure) for pair in zip(found, each_own, strict=False)], views, deep)
        labels = [_with_marks(each, view.marked) for each, view in zip(labels, views, strict=True)]
        tune(net, crops_of(views, labels), min(_STEPS, math.ceil(steps / 4)), _RATE)
    net.widen(start.looseness)
    return labels, start


def crops_of(views: Sequence[View], labels: Sequence[Labels]) -> VariedCrops:
    """A user's marks are worth more than guesses, and views that are wholly labelled give half of the crops."""
    whole, some = np.array([[(view.marked == 0).any(), (view.marked > 0).any()] for view in views]).T
    marked, share = (whole, _FROM_LABELS) if whole.any() else (some, _FROM_EXAMPLES)
    weights = np.where(marked, share / max(1, marked.sum()), (1 - share) / max(1, (~marked).sum()))
    return VariedCrops([view.x for view in views], labels, weights.tolist())


def _without_halos(found: Proposals, view: View) -> Proposals:
    return found._replace(labels=trimmed(found.labels, avg_pool2d(view.x, ZOOM)[0].numpy()))


def _looseness(found: Sequence[Proposals], views: Sequence[View]) -> float:
    """From the examples, and drawn towards 0. Whole images have labels enough to teach it directly."""
    ratios = []
    for each, view in zip(found, views, strict=True):
        if not (view.marked == 0).any() and view.marked.max() > 0 and each.labels.any():
            ours, theirs = boxes_of(each.labels), boxes_of(view.marked.clip(0))
            fits = iou(theirs[:, None], ours)
            areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (theirs, ours[fits.argmax(1)])]
            ratios += (np.log(areas[0] / areas[1]) / 2)[fits.max(1) > 0.4].tolist()
    return float(np.clip(sum(ratios) / (len(ratios) + 1), _TIGHTEST, _LOOSEST))


def _guessed(found: Proposals, likeness: Array, sure: float) -> Labels:
    numbers = np.arange(1, 1 + len(likeness))
    wanted, doubtful = (likeness > _LIKE) & (found.sureness > sure), likeness > _UNLIKE
    return np.append(0, np.where(wanted, numbers, doubtful * UNKNOWN)).astype(np.int32)[found.labels]


def _doubting(labels: list[Labels], views: Sequence[View], deep: Sequence[Tensor]) -> list[Labels]:
    """Stuff whose pixels look like those of the things becomes unknown, unless it lies just beside one."""
    pixels = np.hstack(
        [planes_of(*pair)[:, ::3, ::3].reshape(3 + pair[1].shape[1], -1) for pair in zip(views, deep, strict=True)]
    ).T
    classes = np.concatenate([each[::3, ::3].ravel() for each in labels])
    if min((classes > 0).sum(), (classes == 0).sum()) < 2:
        return labels
    judge = LinearDiscriminantAnalysis("lsqr", 1e-3, [0.5, 0.5]).fit(pixels[classes >= 0], classes[classes >= 0] > 0)
    alike = (
        np.tensordot(judge.coef_[0], planes_of(*pair), 1) + judge.intercept_ > 0
        for pair in zip(views, deep, strict=True)
    )
    return [
        np.where(like & (ndimage.maximum_filter(each, 5) <= 0), UNKNOWN, each)
        for each, like in zip(labels, alike, strict=True)
    ]


def _with_marks(guessed: Labels, marked: Labels) -> Labels:
    """A guess that a mark overlaps gives way to it."""
    overlap = np.bincount(guessed.clip(0).ravel(), (marked > 0).ravel()) / np.bincount(guessed.clip(0).ravel()).clip(1)
    guessed = np.where((guessed > 0) & (overlap[guessed.clip(0)] > 0.25), 0, guessed)
    return np.where(marked == UNKNOWN, np.where(guessed > 0, guessed + marked.max().clip(0), guessed), marked).astype(
        np.int32
    )
