"""A Hough transform: each pixel of a figure names the box of its thing, and those boxes are pooled by their centres."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import conv2d

from probvc.nn.rich.figures import USUAL_LOG_HALF

_FAINT = 0.1  # the least cover of a pixel that counts
_BLUR = torch.tensor([0.25, 0.7, 1, 0.7, 0.25])


class Named(NamedTuple):
    """The pixels that are of some thing."""

    places: Int[Tensor, "pixels 3"]
    """Image, row and column."""
    cover: Float[Tensor, " pixels"]
    box: Float[Tensor, "pixels 4"]
    """Its centre's x and y, and the logs of its half sides."""


def named(planes: Float[Tensor, "n 5 height width"]) -> Named:
    places = (planes[:, 0] > _FAINT).nonzero()
    cover, votes = planes[places[:, 0], :, places[:, 1], places[:, 2]].split([1, 4], 1)
    place, log_half = votes[:, :2] / cover, votes[:, 2:] / cover + USUAL_LOG_HALF
    return Named(places, cover[:, 0], torch.cat([places[:, [2, 1]] + 0.5 - place * log_half.exp(), log_half], 1))


def pooled(planes: Float[Tensor, "n 5 height width"]) -> Float[Tensor, "n 5 height width"]:
    """At each pixel: the cover that names a centre near it, and then the sums of those boxes, weighted by it."""
    (places, cover, box), (count, _, height, width) = named(planes), planes.shape
    x, y = box[:, 0].long().clamp(0, width - 1), box[:, 1].long().clamp(0, height - 1)
    sums = planes.new_zeros(count * height * width, 5)
    sums.index_add_(0, (places[:, 0] * height + y) * width + x, torch.column_stack([cover, cover[:, None] * box]))
    blur = (_BLUR[:, None] * _BLUR).to(planes).expand(5, 1, -1, -1)
    return conv2d(sums.view(count, height, width, 5).permute(0, 3, 1, 2), blur, padding=2, groups=5)
