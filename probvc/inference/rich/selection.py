"""Which of the objects that were found are reported. No choice changes the outline of an object that it keeps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats.text import plain
from probvc.data.labels.region import Region, holds
from probvc.errors import InputError, finite_number


@dataclass(frozen=True)
class Selection:
    """Objects that are at least this probable, of these kinds if any are named, and within these limits."""

    threshold: float = 0.5
    kinds: tuple[str, ...] = ()
    min_area: float = 0
    """Of its mask, in pixels."""
    max_area: float | None = None
    exclude_edge: bool = False
    """Leave out those whose masks touch the image's edge."""
    region: Region | None = None
    """Where their centres must lie."""

    def __post_init__(self) -> None:
        if not 0 <= finite_number(self.threshold, "--threshold") <= 1:
            raise InputError(f"--threshold is a probability, so it must be between 0 and 1, not {self.threshold:g}")
        if finite_number(self.min_area, "--min-area") < 0:
            raise InputError(f"--min-area is a number of pixels, so it must be at least 0, not {self.min_area:g}")
        if self.max_area is not None and finite_number(self.max_area, "--max-area") < self.min_area:
            raise InputError(f"--max-area must be at least --min-area, {self.min_area:g}, not {self.max_area:g}")

    @property
    def needs_masks(self) -> bool:
        return self.min_area > 0 or self.max_area is not None or self.exclude_edge

    def keeps(self, objects: Sequence[Mapping[str, Any]], labels: NDArray[Any] | None, index: int) -> list[bool]:
        """For each object of the source's image `index`. `labels` [height, width] numbers them from 1."""
        kinds = set(map(plain, self.kinds))
        kept = np.array([each["probability"] >= self.threshold for each in objects], bool)
        if kinds:
            kept &= np.array([plain(str(each["kind"])) in kinds for each in objects], bool)
        if self.region is not None:
            inside = self.region.mask(index)
            kept &= np.array([holds(inside, each["x"], each["y"]) for each in objects], bool)
        if labels is not None and self.needs_masks:
            areas = areas_in(labels, len(objects))
            kept &= (areas >= self.min_area) & (areas <= (math.inf if self.max_area is None else self.max_area))
            if self.exclude_edge:
                kept &= ~at_edge(labels, len(objects))
        return kept.tolist()


def areas_in(labels: NDArray[Any], count: int) -> NDArray[np.int64]:
    """The number of pixels of each of the objects 1 to `count`."""
    return np.bincount(labels[labels > 0], minlength=count + 1)[1:]


def at_edge(labels: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """Whether each of the objects 1 to `count` has a pixel in the first or last row or column."""
    return np.isin(np.arange(1, count + 1), np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
