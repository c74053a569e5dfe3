"""What the built-in sets of scenes share: each scene is a pure function of its split and its number."""

import colorsys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.cache import Rows
from probvc.data.source import Pixels, Source
from probvc.data.splits import SPLITS

SIDE = 128
SIZES = dict(zip(SPLITS, (64_000, 12_800, 12_800), strict=True))
OBJECT_COUNTS = (1, 2, 3, 4)

Color = tuple[float, float, float]


class GeneratedSource(Source):
    """Nothing is stored, and splits are disjoint. A scene is equally likely to hold each of `counts` objects."""

    side = SIDE

    def __init__(self, split: str | None, size: int | None, counts: Sequence[int] = OBJECT_COUNTS) -> None:
        super().__init__(size)
        self.splits, self.counts = SPLITS if split is None else (split,), counts
        self.masks = Rows(_Drawn(self.mask, len(self), self.side))

    @abstractmethod
    def mask(self, index: int) -> NDArray[np.uint8]:
        """0 for the background, and 1, 2, ... for the objects in the order of `objects`."""

    def colors(self, count: int, rng: np.random.Generator) -> list[Color]:
        """A bright, random colour for each of an object's parts."""
        return [colorsys.hsv_to_rgb(*hsv) for hsv in rng.uniform((0, 0.5, 0.7), 1, (count, 3)).tolist()]

    def __len__(self) -> int:
        return sum(SIZES[split] for split in self.splits)

    def name(self, index: int) -> str:
        return "{}-{:05d}.png".format(*self._locate(index))

    def shape(self, index: int) -> tuple[int, int]:
        return self.side, self.side

    def begin(self, index: int) -> tuple[str, np.random.Generator, int]:
        """A scene's split, its own random numbers, and its number of objects."""
        split, number = self._locate(index)
        rng = np.random.default_rng([SPLITS.index(split), number])
        return split, rng, self.counts[int(rng.integers(len(self.counts)))]

    def _locate(self, index: int) -> tuple[str, int]:
        for split in self.splits:
            if index < SIZES[split]:
                return split, index
            index -= SIZES[split]
        raise IndexError("no such scene")


class PaintedSource(GeneratedSource):
    """A set that draws a scene's pixels and its mask together."""

    @abstractmethod
    def scene(self, index: int) -> tuple[Pixels, NDArray[np.uint8]]: ...

    def pixels(self, index: int) -> Pixels:
        return self.scene(index)[0]

    def mask(self, index: int) -> NDArray[np.uint8]:
        return self.scene(index)[1]


class _Drawn:
    """Stands in for an array of masks, and draws the rows that are asked for."""

    dtype, ndim, base = np.dtype(np.uint8), 3, None

    def __init__(self, draw: Callable[[int], NDArray[np.uint8]], count: int, side: int) -> None:
        self._draw, self.shape = draw, (count, side, side)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        drawn = np.array([self._draw(int(row)) for row in np.ravel(rows)], np.uint8)
        return drawn.reshape(*np.shape(rows), *self.shape[1:])


def point(position: complex) -> dict[str, float]:
    return {"x": round(position.real, 2), "y": round(position.imag, 2)}
