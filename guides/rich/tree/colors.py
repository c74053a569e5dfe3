"""Tell a part's pixels from its neighbours' by their hue, which shading leaves alone."""

import math
from functools import reduce

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from probvc.nn.networks import lattice

Planes = Float[Tensor, "images channels side side"]
"""The contrast with the background; and then, if that is not black, the image itself.

If some pixels are hidden, one last plane is 1 in the holes that they leave.
"""
Pixels = Float[Tensor, "*n channels points"]
Color = Float[Tensor, "*n channels 1"]
Upright = Float[Tensor, "images parts 3"]
"""A frame without its angle."""

MIDDLE, MIDDLE_SIDE = 0.45, 5  # the share of a part's window that says what colour it is, and the points across that
_PACE = 5.0  # two lone numbers share the networks' learning rate, and have much further to go


class ColorFilter(nn.Module):
    """How alike two hues must be is learned: flat sprites allow far finer distinctions than lit solids do."""

    def __init__(self) -> None:
        super().__init__()
        self.log_tolerance = nn.Parameter(torch.tensor(math.log(0.003) / _PACE))
        self.log_shading = nn.Parameter(torch.tensor(math.log(0.5) / _PACE))

    def same(self, a: Pixels, b: Pixels, slack: float = 1.0) -> Float[Tensor, "*n a b"]:
        """How nearly each pixel of `a` has the hue of each of `b`, from 0 to 1.

        A soft edge keeps the hue of the contrast, and a shadow that of the image, so either will do.
        """
        a, b = (colors_in(each).unflatten(-2, (-1, 3)) for each in (a, b))
        sharpness = 1 / (slack * ((_PACE * self.log_tolerance).exp() + 3e-4))
        cosines = (a * (sharpness / length(a))).mT @ (b / length(b))
        return (reduce(torch.maximum, cosines.unbind(-3)) - sharpness).clamp(min=-20).exp()

    def color(self, middle: Pixels, weight: Tensor | float = 1.0) -> Color:
        """The mean of the commonest hue, so that between two parts it is one's colour and not a blend."""
        weight = weight * salience(middle)
        with torch.no_grad():
            commonest = (self.same(middle, middle) @ weight.mT * weight.mT.sqrt()).argmax(-2, keepdim=True)
        members = self.same(middle.take_along_dim(commonest, -1), middle) * weight
        return middle @ members.mT / (members.sum(-1, keepdim=True) + 1e-9)

    def masks(self, pixels: Pixels, color: Color) -> tuple[Float[Tensor, "*n points"], Float[Tensor, "*n points"]]:
        """How far each pixel shows a part of this `color`, and how far something else lies there or hides it."""
        full = length(color).clamp(min=0.1) / (1 + (_PACE * self.log_shading).exp())
        cover = (length(pixels) / full).clamp(max=1)[..., 0, :]
        own = cover * self.same(color, pixels)[..., 0, :]
        if pixels.shape[-2] % 3:
            hole = pixels[..., -1, :]
            return own, torch.lerp(cover - own, torch.ones_like(own), hole)
        return own, cover - own


def colors_in(pixels: Pixels) -> Pixels:
    """Without any plane of holes."""
    return pixels[..., : pixels.shape[-2] // 3 * 3, :]


def look(planes: Planes, frame: Upright, points: Float[Tensor, "points 2"]) -> Pixels:
    """The pixels at these `points` of each frame; beyond the image there is nothing."""
    return grid_sample(planes, placed(frame.detach(), points), align_corners=False).transpose(1, 2).contiguous()


def middle_points(like: Tensor) -> Float[Tensor, "points 2"]:
    return MIDDLE * lattice(MIDDLE_SIDE, like)


def placed(frame: Float[Tensor, "*n 3"], points: Float[Tensor, "points 2"]) -> Float[Tensor, "*n points 2"]:
    """These `points` of each frame, in the image's coordinates."""
    # Transposed, since broadcasting along a last dimension of two is many times slower.
    return torch.addcmul(frame[..., :2, None], frame[..., 2:3, None].exp(), points.T.contiguous()).mT


def salience(middle: Pixels) -> Float[Tensor, "*n 1 points"]:
    """How much each point counts towards a part's colour: more if it is bright, and near the centre."""
    return length(middle) * centrality(middle)


def centrality(like: Tensor) -> Float[Tensor, " points"]:
    return torch.exp(-2 * lattice(MIDDLE_SIDE, like).square().sum(-1))


def length(pixels: Pixels) -> Float[Tensor, "*n 1 points"]:
    """Of the first three channels. `norm` is many times slower."""
    return (pixels[..., :3, :].square().sum(-2, keepdim=True) + 1e-12).sqrt()
