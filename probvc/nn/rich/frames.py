"""Similarity transforms, and the spatial transformer that reads an image through one.

A frame is (x, y, log size, angle). It maps its own square [-1, 1]² into its parent's coordinates: scaled by
`size`, turned by `angle` radians and moved to (x, y). The image is the square [-1, 1]², x right and y down.
"""

import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import grid_sample

from probvc.nn.networks import ticks

Frame = Float[Tensor, "*batch 4"]
TURNS = 60  # a multiple of 2 to 6, so that a symmetric template meets itself


def compose(parent: Frame, child: Frame) -> Frame:
    """The frame `child`, given in `parent`'s coordinates, in the coordinates that `parent` is given in."""
    x, y = parent[..., 0], parent[..., 1]
    (cos, sin), u, v = _axis(parent), child[..., 0], child[..., 1]
    position = torch.stack([x + cos * u - sin * v, y + sin * u + cos * v], -1)
    return torch.cat([position, parent[..., 2:] + child[..., 2:]], -1)


def invert(frame: Frame) -> Frame:
    """The frame that undoes `frame`."""
    zeros = torch.zeros_like(frame[..., :2])
    return compose(torch.cat([zeros, -frame[..., 2:]], -1), torch.cat([-frame[..., :2], zeros], -1))


def relative(parent: Frame, frame: Frame) -> Frame:
    """`frame` as seen from `parent`: the child for which `compose(parent, child)` is `frame`."""
    return compose(invert(parent), frame)


def wrap(angle: Tensor) -> Tensor:
    """The same angle, in [-π, π)."""
    return (angle + math.pi) % (2 * math.pi) - math.pi


def turns(like: Tensor) -> Float[Tensor, " count"]:
    """The angles at which an encoder may say how well a part fits."""
    return wrap(torch.arange(TURNS, dtype=like.dtype, device=like.device) * (2 * math.pi / TURNS))


def map_grid(
    frame: Float[Tensor, "n 4"], xs: Float[Tensor, "*n width"], ys: Float[Tensor, "*n height"]
) -> Float[Tensor, "n 2 height width"]:
    """Where `frame` sends the grid of points xs x ys. One broadcast sum, far cheaper than `affine_grid`."""
    cos, sin = _axis(frame)
    across = torch.stack([cos, sin], -1)[..., None] * xs[..., None, :] + frame[:, :2, None]
    down = torch.stack([-sin, cos], -1)[..., None] * ys[..., None, :]
    return across[:, :, None, :] + down[:, :, :, None]


def map_points(frame: Float[Tensor, "n 4"], points: Float[Tensor, "n 2 points"]) -> Float[Tensor, "n 2 points"]:
    cos, sin = _axis(frame)
    return torch.baddbmm(frame[:, :2, None], torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2), points)


def sample(patches: Float[Tensor, "n c _ _"], grid: Float[Tensor, "n 2 h w"]) -> Float[Tensor, "n c h w"]:
    """Read each patch at its own grid of points, bilinearly; beyond its edge a patch keeps its edge's value."""
    return grid_sample(patches, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


def through(patches: Float[Tensor, "n c _ _"], frame: Float[Tensor, "n 4"], side: int) -> Float[Tensor, "n c h w"]:
    """Each patch as it looks through its own frame, on a side x side grid."""
    return sample(patches, map_grid(frame, ticks(side, frame), ticks(side, frame)))


def color_at(images: Float[Tensor, "n c _ _"], points: Float[Tensor, "n points 2"]) -> Float[Tensor, "n points c"]:
    return sample(images, points.mT[..., None])[..., 0].mT


def glimpse(
    images: Float[Tensor, "images c size size"], index: Int[Tensor, " n"], frame: Float[Tensor, "n 4"], side: int
) -> tuple[Float[Tensor, "n c side side"], Bool[Tensor, "n side side"]]:
    """Image `index[i]` through `frame[i]`, black beyond the image, and which of those points are inside it.

    `index` must be sorted: each image then serves all of its frames in one call, without being copied.
    """
    grid = map_grid(frame, ticks(side, frame), ticks(side, frame))
    inside = torch.maximum(*grid.abs().unbind(1)) < 1
    if images.is_cuda:  # there a copy is cheap, and waiting for the counts is not
        return grid_sample(images[index], grid.permute(0, 2, 3, 1), align_corners=False), inside
    grids = grid.permute(0, 2, 3, 1).split(torch.bincount(index, minlength=len(images)).tolist())
    copies = (image.expand(len(points), -1, -1, -1) for image, points in zip(images, grids, strict=True))
    seen = [grid_sample(image, points, align_corners=False) for image, points in zip(copies, grids, strict=True)]
    return torch.cat(seen), inside


def _axis(frame: Frame) -> tuple[Tensor, Tensor]:
    size = frame[..., 2].exp()
    return size * frame[..., 3].cos(), size * frame[..., 3].sin()
