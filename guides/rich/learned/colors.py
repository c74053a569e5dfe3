"""Tell a part's pixels from its neighbours' by their hue, which shading leaves alone."""

import math
from functools import reduce

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from probvc.nn.networks import lattice

Planes = Float[Tensor, "images channels side side"]
"""The contrast with the background; and then, if that is not black, the image itself."""
Pixels = Float[Tensor, "*n channels points"]
Color = Float[Tensor, "*n channels 1"]
Upright = Float[Tensor, "images parts 3"]
"""A frame without its angle."""

MIDDLE, MIDDLE_SIDE = 0.45, 5  # the share of a part's window that says what colour it is, and the points across that
_FAINTEST = 0.08
_CLAIM = 0.75  # how far a part reaches, in its own half windows
_NOVEL, _LEAST = 0.35, 0.06  # what must be unclaimed in a part's middle: of what shows there, and of all of it
_PACE = 5.0  # two lone numbers share the networks' learning rate, and have much further to go


class ColorFilter(nn.Module):
    """How alike two hues must be is learned: flat sprites allow far finer distinctions than lit solids do."""

    def __init__(self) -> None:
        super().__init__()
        self.log_tolerance = nn.Parameter(torch.tensor(math.log(0.003) / _PACE))
        self.log_shading = nn.Parameter(torch.tensor(math.log(0.5) / _PACE))

    def same(self, a: Pixels, b: Pixels, slack: float = 1.0) -> Float[Tensor, "*n a b"]:
        """A soft edge keeps the hue of the contrast, and a shadow that of the image, so either will do."""
        a, b = (each.unflatten(-2, (-1, 3)) for each in (a, b))
        sharpness = 1 / (slack * ((_PACE * self.log_tolerance).exp() + 3e-4))
        cosines = (a * (sharpness / _length(a))).mT @ (b / _length(b))
        return (reduce(torch.maximum, cosines.unbind(-3)) - sharpness).clamp(min=-20).exp()

    def color(self, middle: Pixels) -> Color:
        """The mean of the commonest hue, so that between two parts it is one's colour and not a blend."""
        weight = _salience(middle)
        with torch.no_grad():
            commonest = (self.same(middle, middle) @ weight.mT * weight.mT.sqrt()).argmax(-2, keepdim=True)
        members = self.same(middle.take_along_dim(commonest, -1), middle) * weight
        return middle @ members.mT / (members.sum(-1, keepdim=True) + 1e-9)

    def color_in(self, planes: Planes, frame: Upright) -> Color:
        return self.color(look(planes, frame, _middle(frame)))

    def masks(self, pixels: Pixels, color: Color) -> tuple[Float[Tensor, "*n points"], Float[Tensor, "*n points"]]:
        """How far each pixel shows a part of this `color`, and how far it shows something else."""
        full = _length(color).clamp(min=0.1) / (1 + (_PACE * self.log_shading).exp())
        cover = (_length(pixels) / full).clamp(max=1)[..., 0, :]
        own = cover * self.same(color, pixels)[..., 0, :]
        return own, cover - own

    @torch.no_grad()
    def distinct(self, planes: Planes, frame: Upright, found: Bool[Tensor, "images parts"]) -> Tensor:
        """Non-maximum suppression: whether a `found` part's middle shows something that none before it has claimed.

        The likelihood counts pixels as independent, so the ELBO would gladly buy a second part to patch a first one's
        corner, and no template would have to learn corners. This guide cannot make that offer.
        """
        reach, middle = _CLAIM * frame[..., 2].exp(), _middle(frame)
        near = (torch.cdist(frame[..., :2], frame[..., :2]) < 1.5 * reach[:, None]) & found[:, None] & found[..., None]
        image, *pair = near.tril(-1).nonzero(as_tuple=True)
        number = found.flatten().cumsum(0).view_as(found) - 1  # from here on, the found parts stand in one row
        later, earlier = (number[image, each] for each in pair)
        pixels, frame, reach = look(planes, frame, middle)[found], frame[found], reach[found]

        color, weight = self.color(pixels), _salience(pixels)[:, 0]
        x, y = (_placed(frame, middle).mT[later] - frame[earlier, :2, None]).unbind(1)
        claims = self.same(color[earlier], pixels[later], slack=2)[:, 0]
        log_unclaimed = (1 - 0.99 * claims * (9 * (1 - (x**2 + y**2).sqrt() / reach[earlier, None])).sigmoid()).log()

        strength = _length(color)[:, 0, 0]
        needed = (_NOVEL * weight.sum(1)).maximum(_LEAST * strength * _centrality(frame).sum())
        kept = visible = strength > _FAINTEST
        for _ in range(6):  # one that is dropped claims nothing
            unclaimed = torch.zeros_like(weight).index_add_(0, later, log_unclaimed * kept[earlier, None]).exp()
            kept = visible & ((unclaimed * weight).sum(1) > needed)
        return found.masked_scatter(found, kept)


def look(planes: Planes, frame: Upright, points: Float[Tensor, "points 2"]) -> Pixels:
    """The pixels at these `points` of each frame; beyond the image there is nothing."""
    return grid_sample(planes, _placed(frame.detach(), points), align_corners=False).transpose(1, 2).contiguous()


def _middle(like: Tensor) -> Float[Tensor, "points 2"]:
    return MIDDLE * lattice(MIDDLE_SIDE, like)


def _placed(frame: Float[Tensor, "*n 3"], points: Float[Tensor, "points 2"]) -> Float[Tensor, "*n points 2"]:
    """Computed with the points last, since broadcasting along a pair of numbers is many times slower."""
    return torch.addcmul(frame[..., :2, None], frame[..., 2:3, None].exp(), points.T.contiguous()).mT


def _salience(middle: Pixels) -> Float[Tensor, "*n 1 points"]:
    return _length(middle) * _centrality(middle)


def _centrality(like: Tensor) -> Float[Tensor, " points"]:
    return torch.exp(-2 * lattice(MIDDLE_SIDE, like).square().sum(-1))


def _length(pixels: Pixels) -> Float[Tensor, "*n 1 points"]:
    """Of the first three channels. `norm` is many times slower."""
    return (pixels[..., :3, :].square().sum(-2, keepdim=True) + 1e-12).sqrt()
