"""Detection as the RICH paper scores it (section 4.2). Lists of centres are padded with NaN."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probvc.errors import InputError
from probvc.metrics.arrays import as_array
from probvc.neighbours import nearest_first


def match_centres(found: ArrayLike, true: ArrayLike, radius: ArrayLike = 10.0) -> NDArray[np.intp]:
    """Pair found centres with true ones, one to one, nearest pairs first.

    Args:
        found: [..., n, 2], padded with NaN.
        true: [..., m, 2], padded likewise.
        radius: A pair must be nearer than this: one number, or one for each scene [...].

    Returns:
        [..., n]: for each found centre, the index of its true one, or -1.

    Example:
        >>> match_centres([[0, 0], [3, 0], [50, 50]], [[4, 0], [-9, 0]]).tolist()
        [1, 0, -1]
    """
    found, true = _scenes(found, true)
    reach = as_array(radius, "radius") if np.iterable(radius) else as_array([radius], "radius")[0]
    if not (reach > 0).all():
        raise InputError(f"radius must be a positive number of pixels, not {reach.min():g}")
    try:
        reach = np.broadcast_to(reach, found.shape[:-2])
    except ValueError:
        raise InputError(f"radius must be one number or one for each scene, not {list(reach.shape)}") from None
    distance = np.linalg.norm(found[..., :, None, :] - true[..., None, :, :], axis=-1)
    *batch, n, m = distance.shape
    close = distance < reach[..., None, None]
    distance = np.where(close, distance, np.inf).reshape(int(np.prod(batch)), n, m)
    matches = np.full((len(distance), n), -1)
    for scene, table in enumerate(distance):
        rows, columns = np.nonzero(np.isfinite(table))
        matches[scene] = nearest_first(rows, columns, table[rows, columns], n)
    return matches.reshape(*batch, n)


@dataclass(frozen=True)
class Detection:
    """Counts over some scenes, and the scores that follow from them. Add two to pool them.

    With no true object there is no `recall`, and with none found either, no `precision` or `f1`: they raise InputError.

    Attributes:
        scenes: The number of scenes.
        found: The objects that were found in them.
        true: The objects that they hold.
        matched: The pairs of a found object and a true one.
        miscounted: The sum, over the scenes, of the absolute difference between the found and the true number.

    Example:
        >>> found, true = [[0, 0], [50, 50]], [[4, 0]]
        >>> tally = Detection.of(found, true, match_centres(found, true))
        >>> tally.precision, tally.recall, tally.count_error
        (0.5, 1.0, 1.0)
    """

    scenes: int = 0
    found: int = 0
    true: int = 0
    matched: int = 0
    miscounted: int = 0

    @classmethod
    def of(cls, found: ArrayLike, true: ArrayLike, matches: NDArray[np.intp]) -> "Detection":
        """Count the `matches` [..., n] that `match_centres` gave for `found` [..., n, 2] and `true` [..., m, 2]."""
        found, true = _scenes(found, true)
        if (matches := as_array(matches, "matches")).shape != found.shape[:-1]:
            raise InputError(f"matches must have the shape {list(found.shape[:-1])}, not {list(matches.shape)}")
        counts = [np.isfinite(each[..., 0]).sum(-1) for each in (found, true)]
        miscounted = np.abs(counts[0] - counts[1]).sum()
        return cls(
            counts[0].size, int(counts[0].sum()), int(counts[1].sum()), int((matches >= 0).sum()), int(miscounted)
        )

    def __add__(self, other: "Detection") -> "Detection":
        return Detection(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def precision(self) -> float:
        """The share of found objects that are true; 1 if none was found, as then none is wrong."""
        _need_objects(self.found + self.true, "precision")
        return self.matched / self.found if self.found else 1.0

    @property
    def recall(self) -> float:
        """The share of true objects that were found."""
        _need_objects(self.true, "recall")
        return self.matched / self.true

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        _need_objects(self.found + self.true, "f1")
        return 2 * self.matched / (self.found + self.true)

    @property
    def count_error(self) -> float:
        """The mean absolute difference between the found and the true number in a scene."""
        return self.miscounted / max(self.scenes, 1)


def purity(counts: ArrayLike) -> float:
    """The share of parts whose template's commonest shape is their own.

    Args:
        counts: [templates, true shapes], how many parts of each shape took each template.

    Returns:
        A share from 0 to 1; 0 if there are no parts.

    Example:
        >>> purity([[8, 2], [0, 10]])
        0.9
    """
    if (table := as_array(counts, "counts")).ndim != 2:
        raise InputError(f"counts must have the shape [templates, shapes], not {list(table.shape)}")
    if not (np.isfinite(table) & (table >= 0)).all():
        raise InputError("counts must be finite, and not negative")
    return float(table.max(1).sum() / table.sum()) if table.sum() else 0.0


def _need_objects(count: int, score: str) -> None:
    if not count:
        raise InputError(f"{score} needs at least one true object")


def _scenes(found: ArrayLike, true: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """The found and the true centres, broadcast to the same scenes."""
    found, true = _centres(found, "found"), _centres(true, "true")
    try:
        scenes = np.broadcast_shapes(found.shape[:-2], true.shape[:-2])
    except ValueError:
        raise InputError(f"found and true must be of the same scenes, not {found.shape} and {true.shape}") from None
    return np.broadcast_to(found, (*scenes, *found.shape[-2:])), np.broadcast_to(true, (*scenes, *true.shape[-2:]))


def _centres(points: ArrayLike, name: str) -> NDArray[np.float64]:
    centres = as_array(points, name).astype(float)
    if centres.shape == (0,):  # an empty list
        return np.empty((0, 2))
    if centres.ndim < 2 or centres.shape[-1] != 2:
        raise InputError(f"{name} centres must have the shape [..., n, 2], not {list(centres.shape)}")
    return centres
