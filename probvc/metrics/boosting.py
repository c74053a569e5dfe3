"""DCI's classifier: Friedman's (2001) gradient boosting, as scikit-learn's `GradientBoostingClassifier()` does it.

That class sorts every code again at every node of every class's tree, which takes minutes for Cars3D's 183 cars. Here
each code is cut once into bins of equal size, and one sparse product sums the residuals of many classes' trees in every
bin. The trees are the same but that they split only between bins. The libraries' own histogram boosters will not do:
they choose splits by a second-order gain, and so give other importances.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array
from scipy.special import expit, softmax

Floats = NDArray[np.floating]
Classes = NDArray[np.intp]

_ROUNDS, _DEPTH, _RATE = 100, 3, 0.1
_TOGETHER = 16  # trees grown at once; more would not fit the processor's cache


def boost(train: Floats, labels: Classes, test: Floats, bins: int, seed: int) -> tuple[Floats, Classes]:
    """Learn the `labels` of the codes `train` [images, codes].

    Returns each code's share of the squared error that the splits removed, and the class of each row of `test`.
    """
    classes, labels = np.unique(labels, return_inverse=True)
    two, count = len(classes) == 2, len(train)
    wanted = (labels == np.arange(two, len(classes))[:, None]).astype(float)  # two classes need one tree, not two
    prior = wanted.mean(1, keepdims=True)
    logits = np.log(prior / (1 - prior) if two else prior).repeat(count + len(test), 1)
    rate = _RATE if two else _RATE * (1 - 1 / len(classes))
    grower, importances = _Grower(train, test, bins, seed), np.zeros(train.shape[1])
    for _ in range(_ROUNDS):
        chances = expit(logits[:, :count]) if two else softmax(logits[:, :count], 0)
        for start in range(0, len(wanted), _TOGETHER):
            trees = slice(start, start + _TOGETHER)
            residuals = wanted[trees] - chances[trees]
            leaves, removed = grower.grow(residuals)
            importances += removed
            for logit, leaf, residual, chance in zip(logits[trees], leaves, residuals, chances[trees], strict=True):
                logit += rate * _newton_steps(leaf[:count], residual, chance).take(leaf)
    found = (logits[0, count:] >= 0).astype(int) if two else logits[:, count:].argmax(0)
    return importances / (importances.sum() or 1), classes[found]


def _newton_steps(leaves: NDArray[np.uint8], residuals: Floats, chances: Floats) -> Floats:
    """The step of the logit in each leaf of one tree."""
    slope, curvature = (np.bincount(leaves, each, 2**_DEPTH) for each in (residuals, chances * (1 - chances)))
    return np.divide(slope, curvature, out=np.zeros_like(slope), where=curvature > 1e-150)


class _Grower:
    """Fits least-squares trees to the training rows, and sends the test rows down them too."""

    def __init__(self, train: Floats, test: Floats, bins: int, seed: int) -> None:
        (self.count, codes), self.rng = train.shape, np.random.default_rng(seed)
        edges = [_edges(code, bins) for code in train.T]
        self.bins = np.array(list(map(np.searchsorted, edges, np.vstack([train, test]).T)), np.int16)
        self.shape = max(map(len, edges)) + 1, codes
        rows = self.bins[:, : self.count].T.astype(int) * codes + np.arange(codes)
        entries = np.ones(rows.size, np.float32), rows.ravel(), np.arange(0, rows.size + 1, codes)
        self.members = csc_array(entries, shape=(self.shape[0] * codes, self.count))

    def grow(self, residuals: Floats) -> tuple[NDArray[np.uint8], Floats]:
        """For `residuals` [trees, images], each row's leaf in each tree, and the error that each code removed."""
        trees, removed = len(residuals), np.zeros(self.shape[1])
        targets = np.where(abs(residuals) < 1e-12, 0, residuals).astype(np.float32)  # denormal numbers are slow
        nodes = np.zeros((trees, self.bins.shape[1]), np.uint8)
        sums = self._below(targets[None])
        counts = np.broadcast_to(self._below(np.ones((1, 1, self.count), np.float32)), sums.shape)
        for depth in range(_DEPTH):
            code, edge, gain = self._best_splits(sums, counts)
            removed += np.bincount(code.ravel(), gain.ravel(), len(removed))
            within = nodes == np.arange(2**depth, dtype=np.uint8)[:, None, None]  # [nodes, trees, rows]
            right = within & (self.bins[code] > edge[..., None].astype(np.int16))
            nodes += right.any(0) * np.uint8(2**depth)  # a left child keeps its parent's number
            if depth + 1 < _DEPTH:
                right = right[..., : self.count]
                sums, counts = self._children(sums, right * targets), self._children(counts, right)
        return nodes, removed

    def _below(self, values: NDArray[np.generic]) -> Floats:
        """Sum `values` [nodes, trees, images] up to each bin of each code: [bins, codes, nodes, trees]."""
        columns = np.ascontiguousarray(values.reshape(-1, self.count).T, np.float32)
        sums = (self.members @ columns).reshape(*self.shape, *values.shape[:2])
        for lower, upper in zip(sums, sums[1:], strict=False):  # several times as fast as cumsum along this axis
            upper += lower
        return sums

    def _children(self, parents: Floats, right: NDArray[np.generic]) -> Floats:
        return np.concatenate([parents - (rights := self._below(right)), rights], 2)

    def _best_splits(self, sums: Floats, counts: Floats) -> tuple[Classes, Classes, Floats]:
        """The code, the last bin to go left, and the fall in squared error, each [nodes, trees]."""
        sizes = np.maximum(counts[-1], 1)
        balance = counts * (sizes - counts)
        gains = np.square(sums - counts * (sums[-1] / sizes))
        gains *= balance > 0
        gains /= np.maximum(balance, 1, out=balance)
        best = gains.max(0) * sizes
        code = (best * self.rng.uniform(1, 1 + 1e-5, best.shape)).argmax(0)  # equally good codes take turns
        chosen = code, *np.indices(code.shape)
        return code, np.where(best[chosen] > 0, gains[:, *chosen].argmax(0), len(gains)), best[chosen]


def _edges(code: Floats, bins: int) -> Floats:
    """Up to `bins` - 1 thresholds, each midway between two neighbouring values."""
    values, counts = np.unique(code, return_counts=True)
    last = np.arange(len(values) - 1)
    if len(values) > bins:
        last = np.intersect1d(last, np.searchsorted(counts.cumsum(), np.arange(1, bins) * len(code) / bins))
    return (values[last] + values[last + 1]) / 2
