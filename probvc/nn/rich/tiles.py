"""Cells that tile an image of any size, and the scale at which they see it."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import interpolate, pad

from probvc.nn.rich.frames import Frame
from probvc.nn.rich.nodes import Pose

Shape = tuple[int, int]
"""(height, width)."""

OBJECT_WIDTH = 17.0  # images are resampled so that the usual object is so many of the model's pixels wide
STRIDE = 8  # the side of a cell: half an object, so that neighbours which touch still have a cell each
USUAL_HALF = 9.5  # half the side of the usual node's box ...
DISC = 0.75  # ... of which an object fills about this much
_REACH = 1.5  # how far a node may stray from the middle of its cell, in cells
_SMALLEST, _LARGEST = -1.4, 1.4  # the log of a box's side over the usual one
LARGEST_HALF = USUAL_HALF * math.exp(_LARGEST)


def model_shape(shape: Shape, object_size: float) -> Shape:
    """The shape at which the model sees an image whose objects are `object_size` wide: a whole number of cells."""
    zoom = OBJECT_WIDTH / (object_size or OBJECT_WIDTH)
    height, width = (STRIDE * max(1, round(side * zoom / STRIDE)) for side in shape)
    return height, width


def resample(images: Float[Tensor, "*n c _ _"], shape: Shape) -> Float[Tensor, "*n c height width"]:
    if images.shape[-2:] == shape:
        return images
    flat = interpolate(images.reshape(-1, *images.shape[-3:]), shape, mode="bilinear", antialias=True)
    return flat.view(*images.shape[:-2], *shape)


def middle(images: Tensor, side: int) -> Tensor:
    """A copy of the middle of images [..., height, width], at most `side` each way."""
    top, left = (max(0, length - side) // 2 for length in images.shape[-2:])
    return images[..., top : top + side, left : left + side].clone()


def log_sides_of(pose: Pose) -> Float[Tensor, "*batch 2"]:
    """The log width and height of an upright box, over the usual ones."""
    scale, aspect = pose[..., 2], pose[..., 3]
    return torch.stack([scale + aspect, scale - aspect], -1)


def scale_and_aspect(log_sides: Float[Tensor, "*batch 2"]) -> Float[Tensor, "*batch 2"]:
    """The inverse of `log_sides_of`."""
    width, height = log_sides.unbind(-1)
    return torch.stack([width + height, width - height], -1) / 2


def own_box(log_sides: Float[Tensor, "*batch 2"]) -> Float[Tensor, "*batch 2"]:
    """A node's half width and half height, in its own frame."""
    return (log_sides - log_sides.mean(-1, keepdim=True)).exp()


def reach_into(shape: Shape, centre: Float[Tensor, "*n 2"], half: Float[Tensor, "*n 2"]) -> Float[Tensor, "*n"]:
    """How far boxes reach into an image of `shape`, from the edge that leaves least of them."""
    return (centre.minimum(centre.new_tensor(shape[::-1]) - centre) + half).amin(-1)


@dataclass(frozen=True)
class Tiles:
    """The cells of an image of `shape`, row by row. Frames are in the model's pixels, from the top left corner.

    Nodes stand upright, so a pose is (x, y, log scale, log aspect ratio, depth).
    """

    shape: Shape = (STRIDE, STRIDE)
    largest: float = _LARGEST
    zoom: float = 1.0
    """How much wider than the usual thing its nodes are, and so its cells."""
    below: int = 0
    """The number of levels under it, whose plates follow its own."""

    @property
    def stride(self) -> float:
        return STRIDE * self.zoom

    @property
    def grid(self) -> Shape:
        return math.ceil(self.shape[0] / self.stride), math.ceil(self.shape[1] / self.stride)

    def __len__(self) -> int:
        return math.prod(self.grid)

    def centres(self, like: Tensor) -> Float[Tensor, "cells 2"]:
        rows, columns = (torch.arange(count, dtype=like.dtype, device=like.device) for count in self.grid)
        return self.stride * (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1) + 0.5)

    def frame(self, pose: Pose) -> Frame:
        centres = self.centres(pose).view(-1, *[1] * self.below, 2)
        position = centres + self.stride * _REACH * (pose[..., :2] / _REACH).tanh()
        log_size = math.log(USUAL_HALF * self.zoom) + self._log_sides(pose).mean(-1, keepdim=True)
        return pad(torch.cat([position, log_size.expand_as(position[..., :1])], -1), (0, 1))

    def box(self, pose: Pose) -> Float[Tensor, "*batch 2"]:
        return own_box(self._log_sides(pose))

    def apart(self, like: Tensor) -> Bool[Tensor, "4 cells ..."]:
        """Sets of cells, no two of which are neighbours, that together hold them all."""
        x, y = (self.centres(like) // self.stride % 2).unbind(1)
        return (x + 2 * y == torch.arange(4, device=like.device)[:, None]).view(4, -1, *[1] * self.below)

    def offsets(self, position: Float[Tensor, " 2"]) -> Float[Tensor, "cells 2"]:
        """The x and y of the pose that puts each cell's node at `position`; NaN where that is out of its reach."""
        return _REACH * ((position - self.centres(position)) / (self.stride * _REACH)).atanh()

    def poses(
        self, position: Float[Tensor, "*n 2"], half: Float[Tensor, "*n 2"], cells: Tensor
    ) -> Float[Tensor, "*n 4"]:
        """For each of `cells`, the pose without depth that comes nearest to the box (`position`, `half`)."""
        centres = self.stride * (torch.stack([cells % self.grid[1], cells // self.grid[1]], -1) + 0.5)
        offsets = ((position - centres) / (self.stride * _REACH)).clamp(-0.95, 0.95)
        sides = scale_and_aspect((half / (USUAL_HALF * self.zoom)).log())
        return torch.cat([_REACH * offsets.atanh(), sides.expand_as(offsets)], -1)

    def _log_sides(self, pose: Pose) -> Tensor:
        return log_sides_of(pose).clamp(_SMALLEST, self.largest)
