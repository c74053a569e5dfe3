"""Statistics of some training images, taken before the first step. They settle what a user would otherwise tune.

Each image's smooth background is taken away, and the connected components of its foreground are measured. The
smallest are usually lone parts: they give the parts' size, and show whether parts are textured.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config.rich import SMALLEST_WINDOW, RICHConfig
from probvc.nn.rich.background import Background
from probvc.nn.rich.templates import SPREAD
from probvc.training.rich.square.components import Component, CutOuts, cut_out, find_components, lone_parts

_BLACK = 0.03


@dataclass(frozen=True)
class Statistics:
    config: RICHConfig
    """The given one, with everything that it left open settled."""
    backgrounds: Float[Tensor, "n 3 orders orders"]
    cutouts: CutOuts


@torch.no_grad()
def measure(x: Float[Tensor, "n 3 size size"], config: RICHConfig) -> Statistics:
    """Measure the images `x`. No label is involved."""
    vague, half = Background.vague(), x.shape[-1] / 2
    z, _ = vague.fit(x, config.sigma)
    if config.background is None:
        config = replace(config, background=bool(vague(z, 8).amax(1).flatten(1).mean(1).quantile(0.9) > _BLACK))
    contrast = x - vague(z, x.shape[-1]) if config.background else x
    strength = contrast.abs().amax(1).numpy()
    strongest = max(0.2, float(np.median(strength.max((1, 2)))))
    views = zip(x.numpy(), contrast.numpy(), strength > 0.2 * strongest, strict=True)
    components = find_components(views)

    lone = lone_parts(components)
    size, objects = _windows(components, lone, config, half)
    cutouts = cut_out([each for each in lone if 0.6 < each.spread / (SPREAD * size * half) < 2])
    shading, color_variance = cutouts.variances()
    config = replace(
        config,
        parts=replace(config.parts, size=size),
        objects=replace(config.objects, size=objects),
        groups=replace(config.groups, size=config.groups.size or _window(2 * objects)),
        textured=shading + color_variance > 0.007 if config.textured is None else config.textured,
    )
    return Statistics(config, vague.weights(z), cutouts)


def _windows(every: list[Component], lone: list[Component], config: RICHConfig, half: float) -> tuple[float, float]:
    """The sizes of a part's window and an object's, in images whose side is twice `half`."""
    if not every:
        return config.levels["part"].size, config.objects.size or _window(2 * config.levels["part"].size)
    spreads = [each.spread for each in lone] or [max(each.core_spread, 0.75 * each.thickness) for each in every]
    # Too small a start recovers, and too large a one does not.
    size = config.parts.size or _window(0.8 * np.quantile(spreads, 0.25) / SPREAD / half)
    reach = np.quantile([each.reach for each in every], 0.8) / half
    if len(lone) > 0.7 * len(every):  # parts that do not touch leave no component of a whole object to measure
        reach = math.inf
    return size, config.objects.size or _window(np.clip(1.15 * reach, 2 * size, 3 * size))


def _window(share: float) -> float:
    return round(min(max(float(share), SMALLEST_WINDOW), 1.0), 3)
