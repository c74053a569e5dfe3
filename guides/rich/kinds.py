"""The kinds into which a run sorts its objects, by features that `Outlines.features` measures."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probvc.errors import InputError

FEATURES = 10
TERMS = 3 * FEATURES + 1
Table = NDArray[np.float64]
"""[objects, FEATURES], for the objects of one image."""


@dataclass(frozen=True)
class BatchEffects:
    """How each feature differs between images, as it does with the stain, the light or the magnification."""

    usual: tuple[float, ...]
    """The median over images of their objects' median."""
    prior_count: tuple[float, ...]
    """The number of objects at which an image's own median and `usual` deserve equal trust."""

    def relative(self, features: Table, among: Table | None = None) -> Table:
        """Each object's difference from what is usual in its image: `among` some of its objects, or all."""
        among = features if among is None or not len(among) else among
        trust = len(among) / (len(among) + np.array(self.prior_count))
        return features - trust * np.median(among, axis=0) - (1 - trust) * np.array(self.usual)


@dataclass(frozen=True)
class Kinds:
    """kind = argmax(weights · [relative features, features, relative features², 1])."""

    batch_effects: BatchEffects
    weights: tuple[tuple[float, ...], ...]
    names: tuple[str, ...] = ()
    """Without labels there are none, and kinds are numbered from the commonest."""

    def __post_init__(self) -> None:
        lengths = len(self.batch_effects.usual), len(self.batch_effects.prior_count), set(map(len, self.weights))
        if lengths != (FEATURES, FEATURES, {TERMS}) or len(self.names) not in (0, len(self.weights)):
            raise InputError("the lists in kinds have the wrong lengths")

    def of(self, features: Table, among: Table | None = None) -> list[int] | list[str]:
        if not len(features):
            return []
        relative = self.batch_effects.relative(features, among)
        terms = np.column_stack([relative, features, relative**2, np.ones(len(features))])
        numbers = (terms @ np.array(self.weights).T).argmax(1).tolist()
        return [self.names[number] for number in numbers] if self.names else numbers
