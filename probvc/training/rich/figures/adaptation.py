"""Narrow the tokenizer from things of every kind to those of one, by rounds of self-training.

In each round it proposes things in some views. Those that are sure, and look like the examples, become its labels.
Whatever looks like them but is not sure stays unknown, and all else is stuff.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import Tensor

from probvc.nn.rich.figures import FigureNet
from probvc.training.rich.figures.likeness import Array, Population, describe, describe_stuff, planes_of
from probvc.training.rich.figures.proposals import Proposals, proposals_at_scales
from probvc.training.rich.figures.tuning import VariedCrops, tune
from probvc.training.rich.figures.views import UNKNOWN, Labels, View

K = dict(rounds=2, steps=150, rate=1e-3, sure=(0.3, 0.45, 0.45), like=0.5, unlike=0.3, dense=0.5, ex=0.15, hook=None)


def survey(net: FigureNet, views: Sequence[View], deep: Sequence[Tensor]) -> tuple[list[Proposals], Population]:
    found, things, stuff = [proposals_at_scales(net, view.x) for view in views], [], []
    for view, features, each in zip(views, deep, found, strict=True):
        things.append(describe(planes := planes_of(view, features), each.labels))
        stuff.append(describe_stuff(planes, np.append(0, each.sureness)[each.labels] > 0.4))
    return found, Population(np.vstack(things), np.concatenate([each.sureness for each in found]), np.vstack(stuff))


def marked_things(views: Sequence[View], deep: Sequence[Tensor]) -> Array:
    """The descriptions of all that a user has marked."""
    pairs = ((planes_of(view, each), view.marked.clip(0)) for view, each in zip(views, deep, strict=True))
    return np.vstack([describe(planes, marked)[np.unique(marked[marked > 0]) - 1] for planes, marked in pairs])


def adapt(net: FigureNet, views: Sequence[View], deep: Sequence[Tensor], examples: Array) -> list[Labels]:
    """Tune `net` in place, and return the labels of its last round."""
    for sure in K["sure"][: K["rounds"]]:
        found, population = survey(net, views, deep)
        likeness = np.split(population.likeness(examples), np.cumsum([len(each.boxes) for each in found]))
        labels = [_guessed(*pair, sure) for pair in zip(found, likeness, strict=False)]
        labels = [_with_marks(each, view.marked) for each, view in zip(_doubting(labels, views, deep), views, strict=True)]
        tune(net, crops_of(views, labels), K["steps"], K["rate"])
        if K["hook"]:
            K["hook"](views, labels)
    return labels


def crops_of(views: Sequence[View], labels: Sequence[Labels]) -> VariedCrops:
    """A user's marks are worth more than guesses, and views that are wholly labelled give half of the crops."""
    whole, some = np.array([[(view.marked == 0).any(), (view.marked > 0).any()] for view in views]).T
    marked, share = (whole, 0.5) if whole.any() else (some, K["ex"])
    weights = np.where(marked, share / max(1, marked.sum()), (1 - share) / max(1, (~marked).sum()))
    return VariedCrops([view.x for view in views], labels, weights.tolist())


def _guessed(found: Proposals, likeness: Array, sure: float) -> Labels:
    numbers = np.arange(1, 1 + len(likeness))
    wanted, doubtful = (likeness > K["like"]) & (found.sureness > sure), likeness > K["unlike"]
    return np.append(0, np.where(wanted, numbers, doubtful * UNKNOWN)).astype(np.int32)[found.labels]


def _doubting(labels: list[Labels], views: Sequence[View], deep: Sequence[Tensor]) -> list[Labels]:
    """Stuff whose pixels look like those of the things becomes unknown, unless it lies just beside one."""
    pixels = np.hstack([planes_of(*pair)[:, ::3, ::3].reshape(3 + pair[1].shape[1], -1) for pair in zip(views, deep, strict=True)]).T
    classes = np.concatenate([each[::3, ::3].ravel() for each in labels])
    if min((classes > 0).sum(), (classes == 0).sum()) < 2 or not K["dense"]:
        return labels
    judge = LinearDiscriminantAnalysis("lsqr", 1e-3, [1 - K["dense"], K["dense"]]).fit(pixels[classes >= 0], classes[classes >= 0] > 0)
    alike = (np.tensordot(judge.coef_[0], planes_of(*pair), 1) + judge.intercept_ > 0 for pair in zip(views, deep, strict=True))
    return [np.where(like & (ndimage.maximum_filter(each, 5) <= 0), UNKNOWN, each) for each, like in zip(labels, alike, strict=True)]


def _with_marks(guessed: Labels, marked: Labels) -> Labels:
    """A guess that a mark overlaps gives way to it."""
    overlap = np.bincount(guessed.clip(0).ravel(), (marked > 0).ravel()) / np.bincount(guessed.clip(0).ravel()).clip(1)
    guessed = np.where((guessed > 0) & (overlap[guessed.clip(0)] > 0.25), 0, guessed)
    return np.where(marked == UNKNOWN, np.where(guessed > 0, guessed + marked.max().clip(0), guessed), marked).astype(np.int32)
