"""The places for a tiled node's children. Like their parent, they have upright boxes."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from probvc.nn.rich.frames import Frame
from probvc.nn.rich.nodes import Pose
from probvc.nn.rich.tiles import log_sides_of, own_box

_TRIED_APART = 8  # parts that are tried together are so many slots apart
_RANGE = 2.0  # of a part's log side, either way from the usual one


@dataclass(frozen=True)
class Slots:
    """`count` of them under each parent, with so many distinct `priors`. A usual part has `size` of its parent's width.

    A pose is (x, y, log scale, log aspect ratio, depth), with x and y in halves of the parent's side.
    """

    count: int
    size: float
    priors: int

    def __len__(self) -> int:
        return self.count

    def frame(self, pose: Pose) -> Frame:
        log_size = math.log(self.size) + self._log_sides(pose).mean(-1, keepdim=True)
        return pad(torch.cat([pose[..., :2], log_size], -1), (0, 1))

    def box(self, pose: Pose) -> Float[Tensor, "*batch 2"]:
        return own_box(self._log_sides(pose))

    def apart(self, like: Tensor) -> Bool[Tensor, "sets count"]:
        """Sets of slots that together hold them all."""
        slots = torch.arange(self.count, device=like.device)
        return slots % _TRIED_APART == slots[:_TRIED_APART, None]

    def pose(self, placement: Float[Tensor, "*batch 5"], parent: Frame) -> Pose:
        """From a part's x, y, log size, log aspect ratio and depth in the image's coordinates."""
        position = (placement[..., :2] - parent[..., :2]) / parent[..., 2:3].exp()
        log_scale = placement[..., 2:3] - parent[..., 2:3] - math.log(self.size)
        return torch.cat([position, log_scale, placement[..., 3:].expand_as(position)], -1)

    def _log_sides(self, pose: Pose) -> Tensor:
        return log_sides_of(pose).clamp(-_RANGE, _RANGE)
