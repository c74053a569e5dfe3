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

from probvc.nn.rich.figures import USUAL_LOG_HALF, ZOOM, FigureNet
from probvc.training.rich.figures.gallery import kinds_seen
from probvc.training.rich.figures.likeness import LIKE, UNLIKE, Population, describe, describe_stuff, planes_of
from probvc.training.rich.figures.proposals import Proposals, iou, proposals_at_scales
from probvc.training.rich.figures.regions import Array, Labels, boxes_of, means, trimmed
from probvc.training.rich.figures.tuning import VariedCrops, tune
from probvc.training.rich.figures.views import UNKNOWN, View

_STEPS, _RATE = 100, 1e-3  # of a round
_SURE_AT_FIRST, _SURE = 0.3, 0.45  # a wanted thing's least sureness ...
_OF_THE_SUREST = 0.65  # ... unless this share of the surest ones' is less, as with long, thin things
_KEPT = 0.65  # what was wanted and so sure at first stays a thing, or a rare look would be forgotten
_FROM_EXAMPLES, _FROM_LABELS = 0.15, 0.25  # shares of the crops
_TIGHTEST, _LOOSEST = -0.2, 0.15
_SHRINKAGE = 0.09  # the log of how much narrower than a drawn box a node comes out, for a thing with that outline

Survey = tuple[list[Proposals], Population]
"""The things that a tokenizer proposes in each view, and their looks. No mark plays a part."""


class Start(NamedTuple):
    """What the tokenizer saw before it was tuned."""

    sureness: float
    """That of the surest tenth of the wanted kind."""
    rivals: float
    """The share of the sure things that are of other kinds."""
    kinds: list[Tensor]
    """Pictures of the surest things, wanted or not, in a batch for each cluster."""


def survey(net: FigureNet, views: Sequence[View], deep: Sequence[Tensor]) -> Survey:
    found, things, stuff = [proposals_at_scales(net, view.x) for view in views], [], []
    for view, features, each in zip(views, deep, found, strict=True):
        things.append(describe(planes := planes_of(view, features), each.labels))
        stuff.append(describe_stuff(planes, np.append(0, each.sureness)[each.labels] > 0.4))
    sureness, images = np.concatenate([each.sureness for each in found]), np.array([view.image for view in views])
    owners = np.repeat(range(len(views)), [*map(len, things)])
    return found, Population(np.vstack(things), sureness, np.vstack(stuff), owners, images)


def adapt(
    net: FigureNet, views: Sequence[View], deep: Sequence[Tensor], surveyed: Survey, steps: int, rounds: int = 3
) -> tuple[list[Labels], Start]:
    """Tune `net` in place, in rounds of up to a quarter of a run's `steps`. Returns the labels of the last.

    `surveyed` is its `survey` before any tuning.
    """
    examples = [
        describe(planes_of(view, features), view.marked.clip(0))[np.unique(view.marked[view.marked > 0]) - 1]
        for view, features in zip(views, deep, strict=True)
        if view.marked.max() > 0
    ]
    found, population = surveyed
    looks = population.looks(np.vstack(examples) if examples else population.surest())
    found, likeness = [_without_halos(*pair) for pair in zip(found, views, strict=True)], population.likeness(looks)
    weight = (population.sureness - 0.5).clip(0) ** 2
    rivals = float(weight @ (likeness < UNLIKE) / (weight.sum() + 1e-9))
    start = Start(_surest(population, likeness), rivals, kinds_seen(found, views, population))
    looseness, first = _looseness(found, views), _guesses(found, population, looks, _SURE_AT_FIRST)
    kept, guesses = _guesses(found, population, looks, _KEPT, of_the_surest=1), first

    for number in range(rounds):
        if number:
            guesses = list(map(_with_lost, _guesses(*survey(net, views, deep), looks, _SURE), kept))
        labels = list(map(_with_marks, _doubting(guesses, views, deep), views))
        tune(net, crops_of(views, labels).mixed, min(_STEPS, math.ceil(steps / 4)), _RATE)
    net.widen(_SHRINKAGE + looseness - _drift(net, views, first))
    return labels, start


def crops_of(views: Sequence[View], labels: Sequence[Labels]) -> VariedCrops:
    """A user's marks are worth more than guesses, and views that are wholly labelled give half of the crops."""
    whole, some = np.array([[(view.marked == 0).any(), (view.marked > 0).any()] for view in views]).T
    marked, share = (whole, _FROM_LABELS) if whole.any() else (some, _FROM_EXAMPLES)
    weights = np.where(marked, share / max(1, marked.sum()), (1 - share) / max(1, (~marked).sum()))
    return VariedCrops([view.x for view in views], labels, weights.tolist())


def _without_halos(found: Proposals, view: View) -> Proposals:
    return found._replace(labels=trimmed(found.labels, avg_pool2d(view.x, ZOOM)[0].numpy()))


def _drift(net: FigureNet, views: Sequence[View], first: Sequence[Labels]) -> float:
    """The log of how much wider the boxes have grown than those of the `first` labels, as each round errs a little."""
    ratios = []
    for view, labels in zip(views, first, strict=True):
        boxes, planes = boxes_of(labels := labels.clip(0)), net.read(view.x).planes()[0].numpy()
        cover, _, _, *log_sides = means(planes, labels, labels.max() + 1)[np.unique(labels[labels > 0])].T
        named = np.mean(log_sides, 0) / cover.clip(0.5) + USUAL_LOG_HALF
        ratios += (named - np.log((boxes[:, 2:] - boxes[:, :2]) / 2).mean(1))[cover > 0.5].tolist()
    return float(np.median(ratios)) if ratios else 0.0


def _looseness(found: Sequence[Proposals], views: Sequence[View]) -> float:
    """The log of how much wider than the tokenizer the user draws boxes, drawn towards 0."""
    ratios = []
    for each, view in zip(found, views, strict=True):
        if view.marked.max() > 0 and each.labels.any():
            ours, theirs = boxes_of(each.labels), boxes_of(view.marked.clip(0))
            fits = iou(theirs[:, None], ours)
            areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (theirs, ours[fits.argmax(1)])]
            ratios += (np.log(areas[0] / areas[1]) / 2)[fits.max(1) > 0.4].tolist()
    return float(np.clip(np.median(ratios or 0) * len(ratios) / (len(ratios) + 1), _TIGHTEST, _LOOSEST))


def _surest(population: Population, likeness: Array) -> float:
    """The sureness of the surest tenth of the wanted kind."""
    return float(np.quantile(alike, 0.9)) if len(alike := population.sureness[likeness > LIKE]) else 0.0


def _guesses(
    found: Sequence[Proposals],
    population: Population,
    looks: Sequence[Array],
    sure: float,
    of_the_surest: float = _OF_THE_SUREST,
) -> list[Labels]:
    likeness, guesses = population.likeness(looks), []
    wanted = (likeness > LIKE) & (population.sureness > min(sure, of_the_surest * _surest(population, likeness)))
    for view, each in enumerate(found):
        own = population.view == view
        numbers = np.where(wanted[own], np.arange(1, 1 + own.sum()), (likeness[own] > UNLIKE) * UNKNOWN)
        guesses.append(np.append(0, numbers).astype(np.int32)[each.labels])
    return guesses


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


def _with_marks(guessed: Labels, view: View) -> Labels:
    marked, guessed = view.marked, _giving_way(guessed, view.marked)
    guessed = np.where(guessed > 0, guessed + marked.max().clip(0), guessed)
    return np.where(marked == UNKNOWN, guessed, marked).astype(np.int32)


def _with_lost(guessed: Labels, earlier: Labels) -> Labels:
    """With those `earlier` things that no guess covers."""
    lost = _giving_way(earlier, guessed)
    return np.where((lost > 0) & (guessed <= 0), lost + guessed.max().clip(0), guessed).astype(np.int32)


def _giving_way(labels: Labels, others: Labels) -> Labels:
    """Without the things of which the `others`' cover a quarter."""
    covered = means((others > 0)[None].astype(float), things := labels.clip(0), things.max() + 1)[:, 0]
    return np.where((labels > 0) & (covered[things] > 0.25), 0, labels)
