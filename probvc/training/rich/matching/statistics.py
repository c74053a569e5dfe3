"""A look at some training images before the first step, which settles what a user would otherwise tune by hand.

It takes away each image's smooth background and measures the islands of ink that remain. The smallest islands are
usually lone parts: they give the parts' size, and the dreams borrow them until the templates have formed.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from probvc.config.rich import SMALLEST_WINDOW, RICHConfig
from probvc.nn.rich.matching.background import Background
from probvc.nn.rich.matching.templates import SPREAD
from probvc.training.rich.matching.components import (
    Island,
    Specimens,
    cut_out,
    find_islands,
    lone_parts,
    without_specks,
)

_BLACK = 0.03


@dataclass(frozen=True)
class Survey:
    config: RICHConfig
    """The given one, with everything that it left open settled."""
    backgrounds: Float[Tensor, "n 3 orders orders"]
    backdrops: Float[Tensor, "some 3 size size"]
    """What the smooth backgrounds leave unexplained, between the islands."""
    palette: Float[Tensor, "colors 3"]
    """The contrast at the heart of each island."""
    specimens: Specimens


@torch.no_grad()
def survey(x: Float[Tensor, "n 3 size size"], config: RICHConfig) -> Survey:
    """Measure the images `x`. No label is involved."""
    vague, half = Background.vague(), x.shape[-1] / 2
    z, _ = vague.fit(x, config.sigma)
    if config.background is None:
        config = replace(config, background=bool(vague(z, 8).amax(1).flatten(1).mean(1).quantile(0.9) > _BLACK))
    contrast = x - vague(z, x.shape[-1]) if config.background else x
    strength = contrast.abs().amax(1).numpy()
    strongest = max(0.2, float(np.median(strength.max((1, 2)))))
    views = zip(x.numpy(), contrast.numpy(), strength > 0.2 * strongest, strict=True)
    islands = without_specks([island for view in views for island in find_islands(*view)])

    lone = lone_parts(islands)
    size, objects = _windows(islands, lone, config, half)
    specimens = cut_out([each for each in lone if 0.6 < each.spread / (SPREAD * size * half) < 2])
    shading, variegation = specimens.variances()
    config = replace(
        config,
        parts=replace(config.parts, size=size),
        objects=replace(config.objects, size=objects),
        groups=replace(config.groups, size=config.groups.size or _window(2 * objects)),
        textured=shading + variegation > 0.007 if config.textured is None else config.textured,
    )
    palette = torch.from_numpy(np.array([each.heart for each in islands] or np.eye(3), np.float32))
    clear = torch.from_numpy(np.stack([_clear(each / strongest) for each in strength[:64]]))
    return Survey(config, vague.weights(z), contrast[:64] * clear[:, None], palette, specimens)


def _windows(islands: list[Island], lone: list[Island], config: RICHConfig, half: float) -> tuple[float, float]:
    """The sizes of a part's window and an object's, in images whose side is twice `half`."""
    if not islands:
        return config.levels["part"].size, config.objects.size or _window(2 * config.levels["part"].size)
    spreads = [each.spread for each in lone] or [max(each.core_spread, 0.75 * each.thickness) for each in islands]
    # Too small a start recovers, and too large a one does not.
    size = config.parts.size or _window(0.8 * np.quantile(spreads, 0.25) / SPREAD / half)
    reach = np.quantile([each.reach for each in islands], 0.8) / half
    if len(lone) > 0.7 * len(islands):  # parts that do not touch leave no island of a whole object to measure
        reach = math.inf
    return size, config.objects.size or _window(np.clip(1.15 * reach, 2 * size, 3 * size))


def _clear(strength: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The pixels that are neither strong ink, nor fainter ink that joins it, nor beside either."""
    return ~ndimage.binary_dilation(ndimage.binary_propagation(strength > 0.3, mask=strength > 0.1), iterations=2)


def _window(share: float) -> float:
    return round(min(max(float(share), SMALLEST_WINDOW), 1.0), 3)
