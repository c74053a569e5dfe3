"""Non-maximum suppression by colour: keep a part only if it shows something that no surer part has claimed.

The likelihood counts pixels as independent, so the ELBO would buy a second part to patch a first one's corner, and no
template would have to learn corners. With suppression the guide cannot propose that.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from probvc.guides.rich.tree.colors import (
    Color,
    ColorFilter,
    Planes,
    Upright,
    centrality,
    length,
    look,
    middle_points,
    placed,
    salience,
)

_FAINTEST = 0.08  # the least contrast of a part
_CLAIM = 0.75  # a part claims its hue this far, in its own half windows ...
_CORE = 0.6  # ... and wholly in any part whose centre is this near, in usual half windows
_LEAST = 0.06  # the share of a part's middle that must show something unclaimed


class Kept(NamedTuple):
    """The parts that each image keeps, in order. Rows are padded to one length."""

    place: Int[Tensor, "images kept"]
    real: Bool[Tensor, "images kept"]
    """False for the padding."""
    color: Color
    """What each one claimed, which need not be the commonest colour in its middle."""


@torch.no_grad()
def suppress(
    colors: ColorFilter,
    planes: Planes,
    frame: Upright,
    found: Bool[Tensor, "images parts"],
    usual_half: float,
    novelty: float,
    most: int,
) -> Kept:
    """Keep up to `most` of the `found` parts: each in turn, if the share `novelty` of its middle is unclaimed."""
    middle, rows = middle_points(frame), torch.arange(len(frame), device=frame.device)
    pixels, (x, y) = look(planes, frame, middle), placed(frame, middle).unbind(-1)
    in_one_row, weight = pixels.transpose(1, 2).flatten(2), salience(pixels)[:, :, 0]
    contrast = length(pixels).amax((2, 3))
    needed = (novelty * weight.sum(2)).maximum(_LEAST * contrast * centrality(frame).sum())

    waiting, unclaimed = found & (contrast > _FAINTEST) & (weight.sum(2) > needed), torch.ones_like(weight)
    kept: list[Kept] = []
    while len(kept) < most and (not kept or waiting.any()):
        real, first = waiting.max(1)
        color = colors.color(pixels[rows, first], unclaimed[rows, first, None] + 1e-3)
        kept.append(Kept(first, real, color))

        left, top, log_size = frame[rows, first, :, None, None].unbind(1)
        within = (9 * (1 - (x - left).hypot(y - top) / (_CLAIM * log_size.exp()))).sigmoid()
        within = within.masked_fill((frame[..., :1] - left).hypot(frame[..., 1:2] - top) < _CORE * usual_half, 1)
        unclaimed *= 1 - 0.99 * within * colors.same(color, in_one_row, slack=2).view_as(weight)
        waiting[rows, first] = False
        waiting &= (unclaimed * weight).sum(2) > needed
    return Kept(*(torch.stack(field, 1) for field in zip(*kept, strict=True)))
