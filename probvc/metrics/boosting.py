"""DCI's classifier: Friedman's (2001) gradient boosting, as scikit-learn's `GradientBoostingClassifier()` does it.

That class sorts every code again at every node of every class's tree, which takes ten minutes for Cars3D's 183 cars.
Here each code is sorted once, and a node hands its children their rows in order. The splits are the same, but for the
random choice between equally good ones. The libraries' histogram boosters choose by another gain, and between bins.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]

_ROUNDS, _DEPTH, _RATE = 100, 3, 0.1
_APART = np.float32(1e-7)  # values that are nearer than this are never split


def boost(train: Floats, labels: Indices, test: Floats, seed: int) -> tuple[Floats, Indices]:
    """Learn the `labels` of the codes `train` [images, codes].

    Returns each code's share of the squared error that the splits removed, and the class of each row of `test`.
    """
    classes, labels = np.unique(labels, return_inverse=True)
    two, count = len(classes) == 2, len(train)
    wanted = (labels == np.arange(two, len(classes))[:, None]).astype(float)  # two classes need one tree, not two
    prior = wanted.mean(1, keepdims=True)
    logits = np.log(prior / (1 - prior) if two else prior).repeat(count + len(test), 1)
    rate, trees = _RATE if two else _RATE * (1 - 1 / len(classes)), _Trees(train, test, seed)
    for _ in range(_ROUNDS):
        residuals = wanted - (expit(logits[:, :count]) if two else softmax(logits[:, :count], 0))
        for logit, residual, target in zip(logits, residuals, wanted, strict=True):
            curvature = (chance := target - residual) * (1 - chance)
            for rows, others in trees.leaves(residual):
                if (bend := curvature.take(rows).sum()) >= 1e-150 * len(rows):
                    logit[np.concatenate([rows, others])] += rate * residual.take(rows).sum() / bend
    found = (logits[0, count:] >= 0).astype(int) if two else logits[:, count:].argmax(0)
    return trees.removed / (trees.removed.sum() or 1), classes[found]


class _Split(NamedTuple):
    code: int
    left: int
    """How many rows go left."""
    gain: float
    """The fall in squared error."""


class _Trees:
    """Fits least-squares trees to the training rows, and sends the test rows, which follow them, down too."""

    def __init__(self, train: Floats, test: Floats, seed: int) -> None:
        self.values = np.ascontiguousarray(np.vstack([train, test]).T, np.float32)
        self.order, self.others = self.values[:, : len(train)].argsort(1), len(train) + np.arange(len(test))
        self.removed, self.rng = np.zeros(len(self.values)), np.random.default_rng(seed)
        self.counts = np.arange(1.0, len(train))

    def leaves(self, residual: Floats) -> Iterator[tuple[Indices, Indices]]:
        """The training rows and the test rows in each leaf of a new tree."""
        nodes = [(self.order, self.others, _DEPTH)]  # `order` is [codes, rows]: a node's rows, sorted by each code
        while nodes:
            order, others, depth = nodes.pop()
            if not depth or (split := self._best_split(order, residual)) is None:
                yield order[0], others
                continue
            self.removed[split.code] += split.gain
            values, rows = self.values[split.code], order[split.code]
            left = values <= values[rows[split.left - 1 : split.left + 1]].mean(dtype=np.float64)
            if depth == 1:  # leaves need no order
                children = rows[None, : split.left], rows[None, split.left :]
            else:
                goes = left.take(order)
                children = order[goes].reshape(len(order), -1), order[~goes].reshape(len(order), -1)
            goes = left.take(others)
            nodes += [(children[0], others[goes], depth - 1), (children[1], others[~goes], depth - 1)]

    def _best_split(self, order: Indices, residual: Floats) -> _Split | None:
        count, own = order.shape[1], residual.take(order[0])
        own -= (mean := own.sum() / count)
        if own @ own <= count * np.finfo(float).eps:
            return None
        gains = (residual - mean).take(order)
        np.square(gains.cumsum(1, out=gains), out=gains)
        gains, lefts = gains[:, :-1], self.counts[: count - 1]
        gains *= count / (lefts * lefts[::-1])
        split = self._largest(gains)
        low, high = self.values[split.code, order[split.code, split.left - 1 : split.left + 1]]
        if high <= low + _APART:  # which is rare, so only now are all the ties looked for
            values = np.take_along_axis(self.values, order, 1)
            gains[values[:, 1:] <= values[:, :-1] + _APART] = -1
            split = self._largest(gains)
        return split if split.gain >= 0 else None

    def _largest(self, gains: Floats) -> _Split:
        best = gains.max(1)
        code = int((best * self.rng.uniform(1, 1 + 1e-12, len(best))).argmax())  # equally good codes take turns
        return _Split(code, int(gains[code].argmax()) + 1, best[code])
