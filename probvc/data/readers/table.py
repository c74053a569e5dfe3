"""A source whose images are rows of one converted array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.cache import Converted, Rows
from probvc.data.labels.factors import with_gaps
from probvc.data.notes import counted
from probvc.data.source import Pixels, Source, split_channels
from probvc.data.splits import split_rows


class Table(Source):
    """The `images`, and any `values`, `factors`, `masks` and `object/NAME` arrays, of a conversion.

    Its facts may give `factor_names`, the `range` that was read as black to white, a `gain` by which the stored
    pixels are multiplied, and `splits`: the publisher's own, as ranges of rows.
    """

    def __init__(self, converted: Converted, split: str | None, size: int | None) -> None:
        super().__init__(size)
        arrays, self._facts = converted.arrays, converted.facts
        self._rows = rows = _rows_of(split, len(arrays["images"]), self._facts.get("splits", {}))
        self.value_range = tuple(span) if (span := self._facts.get("range")) else None
        self._images = Rows(arrays["images"], rows)
        self._values = Rows(arrays["values"], rows) if "values" in arrays else None
        self.masks = Rows(arrays["masks"], rows) if "masks" in arrays else None
        self.object_factors = {name[7:]: array[rows] for name, array in arrays.items() if name.startswith("object/")}
        if "factors" in arrays:
            self.factors, self.factor_names = with_gaps(arrays["factors"][rows]), tuple(self._facts["factor_names"])
            for name, gaps in zip(self.factor_names, (arrays["factors"][rows] < 0).sum(0).tolist(), strict=True):
                if gaps:
                    self.notes.leave_out(f"of the factor {name!r}, {counted(gaps, 'row')} with no value")
        if "train" in (published := self._facts.get("splits", {})):
            self.notes.understood.append(f"splits from its publisher: {', '.join(published)}")

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        return f"{self._rows[index]:07d}.png"

    def shape(self, index: int) -> tuple[int, int]:
        return self._images.shape[1], self._images.shape[2]

    def pixels(self, index: int) -> Pixels:
        stored = self._images[index] * np.uint8(self._facts.get("gain", 1))
        return stored if stored.shape[-1] == 3 else stored.repeat(3, -1)

    def values(self, index: int) -> NDArray[Any]:
        return super().values(index) if self._values is None else self._values[index]

    def channels(self, index: int) -> dict[str, NDArray[Any]]:
        return split_channels(self.values(index)[..., : self._images.shape[3]])

    def checksum(self) -> int:
        return int(self._facts["checksum"])


def _rows_of(split: str | None, count: int, published: dict[str, list[int]]) -> NDArray[np.int64]:
    """The publisher's split where there is one. One that is missing is held out of the training rows."""
    if split is None or "train" not in published:
        return split_rows(count, split)
    if split in published and split != "train":
        return np.arange(*published[split])
    train = np.arange(*published["train"])
    if split != "train":
        return train[split_rows(len(train), split)]
    unused = [name for name in ("validation", "test") if name in published]
    return train[np.unique(np.concatenate([split_rows(len(train), name) for name in ("train", *unused)]))]
