"""Find the points that lie near each other, pairs of them, and short paths through them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

_STARTS = 24


def point_tree(points: ArrayLike) -> KDTree:
    """It splits at midpoints. A median of exactly 0, as at an image's edge, crashes SciPy if denormals are flushed."""
    return KDTree(points, balanced_tree=False)


def nearest_first(found: NDArray[np.intp], true: NDArray[np.intp], distance: ArrayLike, count: int) -> NDArray[np.intp]:
    """Choose among candidate pairs, given by their indices. Returns the true one, or -1, for each of `count` found."""
    matches, taken, order = np.full(count, -1), set(), np.lexsort((true, found, np.asarray(distance)))
    for ours, theirs in zip(found[order].tolist(), true[order].tolist(), strict=True):
        if matches[ours] < 0 and theirs not in taken:
            matches[ours] = theirs
            taken.add(theirs)
    return matches


def short_path(distances: NDArray[np.floating]) -> NDArray[np.intp]:
    """An order in which to visit some points, by 2-opt (Croes, 1958) from several starts."""
    count, rng = len(distances), np.random.default_rng(0)
    legs = np.pad(distances, (0, 1))  # a last point at no distance from any other closes the path into a tour

    def shortened(tour: NDArray[np.intp]) -> NDArray[np.intp]:
        while True:
            steps = legs[tour, after := np.roll(tour, -1)]
            gains = np.triu(steps[:, None] + steps - legs[np.ix_(tour, tour)] - legs[np.ix_(after, after)], 2)
            if gains.max() <= 1e-9 * legs.max():
                return np.roll(tour, -1 - tour.argmax())[:-1]
            first, last = np.unravel_index(gains.argmax(), gains.shape)
            tour[first + 1 : last + 1] = tour[last:first:-1].copy()

    paths = (shortened(rng.permutation(count + 1)) for _ in range(_STARTS))
    return min(paths, key=lambda path: distances[path[:-1], path[1:]].sum())


def communities(links: NDArray[np.floating], weakest: float) -> NDArray[np.intp]:
    """For each node, the first node of its set. Sets are joined while that raises the modularity (Newman, 2004)."""
    links, labels = np.where(links > weakest, links, 0), np.arange(len(links))
    while links.any():
        members = np.eye(len(links))[labels]
        shares = members.T @ links @ members / links.sum()
        gains = np.triu(shares - np.outer(shares.sum(0), shares.sum(0)), 1)
        if gains.max() <= 0:
            break
        kept, joined = np.unravel_index(gains.argmax(), gains.shape)
        labels[labels == joined] = kept
    return labels
