"""How near each other the parts of different objects come, and the charge on coming nearer."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import pad

_RINGS = 10
_REACH = 1.25  # the radius of the outermost ring, as a multiple of the sum of two parts' half windows
_PACE = 0.01  # of the running counts
_FLOOR = 1e-4  # pairs an image, for each unit of a ring's area, that are taken to be there unseen


class Spacing(nn.Module):
    """A running histogram of the distances between parts that have different parents.

    Independent objects would fill each ring around a part in proportion to its area. A pair pays the log of how much
    emptier its ring is than the fullest one further out. So objects that touch or hide each other in the images may do
    so for nothing, and no charge is negative.
    """

    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(_RINGS))

    def forward(self, frames: Float[Tensor, "*n parts 4"]) -> Float[Tensor, "*n parts parts"]:
        """The nats that each two parts pay if they have different parents."""
        return pad(self.by_ring(), (0, 1))[_rings(frames)]

    def by_ring(self) -> Float[Tensor, " rings"]:
        area = 2 * torch.arange(_RINGS).to(self.counts) + 1
        log_density = (self.counts / area + _FLOOR).log()
        return log_density.flip(0).cummax(0).values.flip(0) - log_density

    def charge(self, frames: Float[Tensor, "*n objects parts 4"], alive: Float[Tensor, "*n objects parts"]) -> Tensor:
        """What each image [*n] pays. A part outside it pays as for the innermost ring, or crowds would escape there."""
        outside = (frames[..., :2].abs().amax(-1) > 1) * alive * self.by_ring()[0]
        return (self(frames.flatten(-3, -2)) * _strangers(alive)).sum((-1, -2)) + outside.sum((-1, -2))

    @torch.no_grad()
    def count(self, frames: Float[Tensor, "*n objects parts 4"], alive: Bool[Tensor, "*n objects parts"]) -> None:
        """Note the distances in a training batch."""
        rings = _rings(frames.flatten(-3, -2))[_strangers(alive)]
        self.counts.lerp_(rings.bincount(minlength=_RINGS + 1)[:-1].to(self.counts) / alive.shape[:-2].numel(), _PACE)


@torch.no_grad()
def _rings(frames: Float[Tensor, "*n parts 4"]) -> Int[Tensor, "*n parts parts"]:
    """The ring in which each part lies around each other one; one past the last for those beyond it."""
    x, y, half = frames[..., :1], frames[..., 1:2], frames[..., 2:3].exp()
    distance = (x - x.mT).hypot(y - y.mT) / (half + half.mT)
    return (distance * (_RINGS / _REACH)).nan_to_num(_RINGS).clamp(max=_RINGS).long()


def _strangers(alive: Tensor) -> Tensor:
    """For each pair of an image's parts, once: whether both are there and have different parents."""
    objects, parts = alive.shape[-2:]
    parent, alive = torch.arange(objects * parts, device=alive.device) // parts, alive.flatten(-2)
    return alive[..., None] * alive[..., None, :] * (parent[:, None] < parent)
