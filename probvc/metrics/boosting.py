"""DCI's classifier: Friedman's (2001) gradient boosting, as scikit-learn's `GradientBoostingClassifier()` does it.

That class sorts every code again at every node of every class's tree, which takes ten minutes for Cars3D's 183 cars.
Here each code is sorted once, a node hands its children their rows in order, and Numba compiles the two inner loops.
The splits are the same, but for the random choice between equally good ones. The libraries' histogram boosters choose
by another gain, and between bins.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit, softmax

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]
Rows = NDArray[np.uint32]

_ROUNDS, _DEPTH, _RATE = 100, 3, 0.1
_EPSILON = np.finfo(float).eps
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
        self.order = self.values[:, : len(train)].argsort(1).astype(np.uint32)
        self.others = len(train) + np.arange(len(test))
        self.removed, self.rng = np.zeros(len(self.values)), np.random.default_rng(seed)

    def leaves(self, residual: Floats) -> Iterator[tuple[Rows, Indices]]:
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
                flat = [np.empty(len(order) * size + 1, np.uint32) for size in (split.left, len(rows) - split.left)]
                _deal(order, left, flat[0], flat[1])
                children = flat[0][:-1].reshape(len(order), -1), flat[1][:-1].reshape(len(order), -1)
            goes = left.take(others)
            nodes += [(children[0], others[goes], depth - 1), (children[1], others[~goes], depth - 1)]

    def _best_split(self, order: Rows, residual: Floats) -> _Split | None:
        gains, lefts = np.zeros(len(order)), np.zeros(len(order), int)
        _find_splits(self.values, order, residual, gains, lefts)
        code = int((gains * self.rng.uniform(1, 1 + 1e-12, len(gains))).argmax())  # equally good codes take turns
        return _Split(code, lefts[code], gains[code]) if lefts[code] else None


@njit
def _find_splits(values: Floats, order: Rows, residual: Floats, gains: Floats, lefts: Indices) -> None:
    """Fill in each code's best split. A node whose residuals are all alike has none."""
    count, mean, error = order.shape[1], 0.0, 0.0
    for row in order[0]:
        mean += residual[row] / count
    for row in order[0]:
        error += (residual[row] - mean) ** 2
    sizes = np.arange(1.0, count)
    weights = count / (sizes * (count - sizes))
    for code in range(len(order) if error > count * _EPSILON else 0):
        rows, own = order[code], values[code]
        for minding_ties in False, True:  # the best split is seldom between equal values, and checking each is slow
            total, best, left = 0.0, -1.0, 0
            for at in range(count - 1):
                total += residual[rows[at]] - mean
                gain = total * total * weights[at]
                if gain > best and not (minding_ties and own[rows[at + 1]] <= own[rows[at]] + _APART):
                    best, left = gain, at + 1
            if own[rows[left]] > own[rows[left - 1]] + _APART:
                break
        gains[code], lefts[code] = best, left


@njit
def _deal(order: Rows, goes_left: NDArray[np.bool_], left: Rows, right: Rows) -> None:
    """Divide each code's rows, in order, between two flat arrays that have a place to spare.

    A row is written to both and kept by one, which is faster than a branch.
    """
    lefts = rights = 0
    for row in order.ravel():
        left[lefts] = right[rights] = row
        lefts, rights = lefts + goes_left[row], rights + 1 - goes_left[row]
