"""Tell a part's pixels from its neighbours' by their hue, which shading leaves alone."""

import math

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
        cosine = ((a / _length(a)).mT @ (b / _length(b))).amax(-3)
        tolerance = slack * ((_PACE * self.log_tolerance).exp() + 3e-4)
        return ((cosine - 1) / tolerance).clamp(min=-20).exp()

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
    def distinct(self, planes: Planes, frame: Upright) -> Bool[Tensor, "images parts"]:
        """Non-maximum suppression: whether a part's middle shows something that no part before it has claimed.

        The likelihood counts pixels as independent, so the ELBO would gladly buy a second part to patch a first one's
        corner, and no template would have to learn corners. This guide cannot make that offer.
        """
        pixels, points = look(planes, frame, _middle(frame)), _placed(frame, _middle(frame))
        color, weight, reach = self.color(pixels), _salience(pixels)[:, :, 0], _CLAIM * frame[..., 2].exp()
        near = torch.cdist(frame[..., :2], frame[..., :2]) < 1.5 * reach[:, None]
        image, later, earlier = near.tril(-1).nonzero(as_tuple=True)
        distance = (points[image, later] - frame[image, earlier, None, :2]).square().sum(-1).sqrt()
        claims = self.same(color[image, earlier], pixels[image, later], slack=2)[:, 0]
        log_unclaimed = (1 - 0.99 * claims * (9 * (1 - distance / reach[image, earlier, None])).sigmoid()).log()

        needed = (_NOVEL * weight.sum(-1)).maximum(_LEAST * _salience(color.expand_as(pixels)).sum((2, 3)))
        kept = visible = _length(color)[..., 0, 0] > _FAINTEST
        for _ in range(6):  # one that is dropped claims nothing
            heard = log_unclaimed * kept[image, earlier, None]
            unclaimed = (
                torch.zeros_like(weight).flatten(0, 1).index_add_(0, image * frame.shape[1] + later, heard).exp()
            )
            kept = visible & ((unclaimed.view_as(weight) * weight).sum(-1) > needed)
        return kept


def look(planes: Planes, frame: Upright, points: Float[Tensor, "points 2"]) -> Pixels:
    """The pixels at these `points` of each frame; beyond the image there is nothing."""
    return grid_sample(planes, _placed(frame.detach(), points), align_corners=False).transpose(1, 2).contiguous()


def _middle(like: Tensor) -> Float[Tensor, "points 2"]:
    return MIDDLE * lattice(MIDDLE_SIDE, like)


def _placed(frame: Upright, points: Float[Tensor, "points 2"]) -> Float[Tensor, "images parts points 2"]:
    return frame[..., None, :2] + frame[..., None, 2:3].exp() * points


def _salience(middle: Pixels) -> Float[Tensor, "*n 1 points"]:
    return _length(middle) * torch.exp(-2 * lattice(MIDDLE_SIDE, middle).square().sum(-1))


def _length(pixels: Pixels) -> Float[Tensor, "*n 1 points"]:
    """Of the first three channels. `norm` is many times slower."""
    return (pixels[..., :3, :].square().sum(-2, keepdim=True) + 1e-12).sqrt()
