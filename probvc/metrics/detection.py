"""Detection as the RICH paper scores it (section 4.2). Lists of centres are padded with NaN."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


def match_centres(found: ArrayLike, true: ArrayLike, radius: ArrayLike = 10.0) -> NDArray[np.intp]:
    """Pair found centres [..., n, 2] with true ones [..., m, 2]: nearest pairs first, and only under `radius`.

    Returns, for each found centre, the index of its true one, or -1.

    >>> match_centres([[0, 0], [3, 0], [50, 50]], [[4, 0], [-9, 0]]).tolist()
    [1, 0, -1]
    """
    distance = np.linalg.norm(np.asarray(found)[..., :, None, :] - np.asarray(true)[..., None, :, :], axis=-1)
    *batch, n, m = distance.shape
    close = distance < np.asarray(radius)[..., None, None]
    distance = np.where(close, distance, np.inf).reshape(int(np.prod(batch)), n, m)
    matches = np.full((len(distance), n), -1)
    for _ in range(min(n, m)):
        rows = np.flatnonzero(np.isfinite(distance).any((1, 2)))
        i, j = np.divmod(distance[rows].reshape(len(rows), n * m).argmin(1), m)
        matches[rows, i] = j
        distance[rows, i, :] = distance[rows, :, j] = np.inf
    return matches.reshape(*batch, n)


@dataclass(frozen=True)
class Detection:
    """Counts over some scenes; add two to pool them. Finding nothing has precision 1, as nothing found is wrong."""

    scenes: int = 0
    found: int = 0
    true: int = 0
    matched: int = 0
    miscounted: int = 0

    @classmethod
    def of(cls, found: ArrayLike, true: ArrayLike, matches: NDArray[np.intp]) -> "Detection":
        """Count the result of `match_centres(found, true)`."""
        counts = np.broadcast_arrays(*(np.isfinite(np.asarray(each)[..., 0]).sum(-1) for each in (found, true)))
        miscounted = np.abs(counts[0] - counts[1]).sum()
        return cls(
            counts[0].size, int(counts[0].sum()), int(counts[1].sum()), int((matches >= 0).sum()), int(miscounted)
        )

    def __add__(self, other: "Detection") -> "Detection":
        return Detection(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def precision(self) -> float:
        return self.matched / self.found if self.found else 1.0

    @property
    def recall(self) -> float:
        return self.matched / self.true if self.true else 1.0

    @property
    def count_error(self) -> float:
        """The mean absolute difference between the found and the true number in a scene."""
        return self.miscounted / max(self.scenes, 1)


def purity(counts: ArrayLike) -> float:
    """From counts [templates, true shapes]: the share of parts whose template's commonest shape is their own.

    >>> purity([[8, 2], [0, 10]])
    0.9
    """
    table = np.asarray(counts)
    return float(table.max(1).sum() / table.sum()) if table.sum() else 0.0
