"""How well a run explains the images that it was trained on, against which any other image is held."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Misfit(NamedTuple):
    """The ways in which a parse may explain its image badly. Each rises as it does."""

    unexplained: float
    """The log of the share of the contrast, beyond the noise, that no node draws."""
    overlap: float
    """How far the usual node lies inside others."""
    large: float
    """The mean log of the nodes' widths, over the prior's usual one."""
    small: float
    """Minus that."""
    noise: float
    """The log of the pixel noise, over the contrast that the nodes draw."""
    background: float
    """The log of the mean square of the light's latents."""


# A step of this size in any one is about as telling. They were chosen on validation images of nuclei and of blood.
_UNITS = Misfit(unexplained=0.45, overlap=0.025, large=0.1, small=0.06, noise=0.3, background=1.2)
_USUAL_QUANTILE, _RAREST_QUANTILE = 0.9, 0.99
_LEAST_LIMIT, _DOUBTFUL = 3.0, 0.6
_MOST_FOR_BACKGROUND = 2.4  # under the limit, since another background does no harm if all else is explained
_FEW_NODES = 3


@dataclass(frozen=True)
class TypicalFit:
    """A run gives no count to an image whose `excess` over the `usual` misfit has a norm above `limit`."""

    usual: tuple[float, float, float, float, float, float]
    """What nine in ten of the training images stay under, for each field of `Misfit`."""
    limit: float = _LEAST_LIMIT
    rarest: float = 0.0
    """The norm that one in a hundred of the training images passes."""

    @classmethod
    def of(cls, misfits: Sequence[Misfit], nodes: Sequence[float]) -> Self:
        """From each training image's misfit and number of nodes. The fewer the images, the wider the limit."""
        typical = cls(Misfit(*np.quantile(misfits, _USUAL_QUANTILE, 0).round(4).tolist()))
        rarest = round(float(np.quantile(list(map(typical.distance, misfits, nodes)), _RAREST_QUANTILE)), 3)
        return cls(typical.usual, max(round(_LEAST_LIMIT * (1 + len(misfits) ** -0.5), 3), rarest), rarest)

    @property
    def doubtful(self) -> float:
        """The norm beyond which altered copies of an image are tried, to see if one is explained much better."""
        return max(_DOUBTFUL * self.limit, self.rarest)

    def excess(self, misfit: Misfit, nodes: float) -> Misfit:
        """How far each lies above the usual, in its own unit. All but the first are only as sure as nodes are many."""
        steps: NDArray[np.float64] = (np.subtract(misfit, self.usual) / _UNITS).clip(min=0)
        steps[1:] *= nodes / (nodes + _FEW_NODES)
        excess = Misfit(*steps.tolist())
        return excess._replace(background=min(excess.background, _MOST_FOR_BACKGROUND))

    def distance(self, misfit: Misfit, nodes: float) -> float:
        return float(np.linalg.norm(self.excess(misfit, nodes)))
