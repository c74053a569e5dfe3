"""Which images are for training, validation and test, where their owner has not said."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")
FEW = 40
"""A source of fewer images has none to spare, so every split is the whole of it."""


def split_rows(count: int, split: str | None) -> NDArray[np.int64]:
    """The rows of a table that make up `split`: a twentieth each for validation and test, and the rest to train.

    Rows are dealt by a hash of their number and stay in that order, so the first few of a split are a fair sample
    of a sorted file.
    """
    if split is None or count < FEW:
        return np.arange(count)
    keys = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(multiplier)
    return np.argsort(keys ^ keys >> np.uint64(31))[_share_of(count, split)]


def split_names(names: Sequence[str], split: str) -> list[str]:
    """The files that make up `split`, dealt by a hash of their names."""
    shuffled = sorted(names, key=lambda name: zlib.crc32(name.encode(errors="surrogateescape")))
    return list(names) if len(shuffled) < FEW else sorted(shuffled[_share_of(len(shuffled), split)])


def _share_of(count: int, split: str) -> slice:
    """Which of `count` shuffled images belong to `split`."""
    held = count // 20
    return {"test": slice(held), "validation": slice(held, 2 * held), "train": slice(2 * held, None)}[split]
