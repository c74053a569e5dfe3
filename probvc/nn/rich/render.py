"""The depth-aware renderer (RICH, Eq. 2 and 3).

Each node's children are blended with weights α that sum to one wherever any of them has foreground:

    α_v ∝ m_v² exp(-depth_v)        m_u = box_u Σ_v α_v m_v        x_u = box_u Σ_v α_v x_v

`render` evaluates this only where each present part's mask is not zero. Tests hold it to a version with full canvases.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import hardtanh

from probvc.nn.networks import lattice, ticks
from probvc.nn.rich.frames import invert, map_grid, map_points, sample
from probvc.nn.rich.nodes import Nodes, alive
from probvc.nn.rich.templates import foreground_radius, to_mask

FAINT = 1e-3  # a relaxed presence below this is not drawn
_EPSILON = 1e-9

Decoder = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From (addr, what) to each part's mask logits and colours."""


class _Layers(NamedTuple):
    """The leaves that are drawn, each at some pixels of its own."""

    images: torch.Size
    leaves: int  # for each image
    leaf: Int[Tensor, " n"]  # counted through all of the images
    pixel: Int[Tensor, "n points"]
    share: Float[Tensor, "n points"]  # of that pixel's colour
    paint: Float[Tensor, "n 3 #points"]


def render(
    levels: Sequence[Nodes], decode: Decoder, size: int, background: Tensor | None = None
) -> Float[Tensor, "*images 3 size size"]:
    """Draw trees whose plate shape is [*images, n_1, ..., n_levels], on `background` or on black."""
    images, leaves, leaf, pixel, share, paint = _blend(levels, decode, size)
    where = _planes(leaf // leaves, pixel, size).flatten()
    if background is None:
        canvas = share.new_zeros(images.numel() * 3 * size**2)
    else:
        canvas = background.expand(*images, 3, size, size).flatten()
        paint, canvas = paint - canvas.gather(0, where).view(-1, 3, *share.shape[1:]), canvas.clone()
    return canvas.scatter_add_(0, where, (share[:, None] * paint).flatten()).view(*images, 3, size, size)


@torch.no_grad()
def owners(levels: Sequence[Nodes], decode: Decoder, size: int) -> Int[Tensor, "*images size size"]:
    """The leaf that shows most in each pixel, counted through its image's plates; -1 where the background does."""
    images, leaves, leaf, pixel, share, _ = _blend(levels, decode, size)
    where, share = ((leaf // leaves)[:, None] * size**2 + pixel).flatten(), share.flatten()
    blank = share.new_zeros(images.numel() * size**2)
    most, total = blank.scatter_reduce(0, where, share, "amax"), blank.scatter_add(0, where, share)
    wins = (share == most[where]) & (total[where] > 0.5)
    owner = (leaf % leaves)[:, None].expand_as(pixel).flatten()
    return (blank.long() - 1).scatter_(0, where[wins], owner[wins]).view(*images, size, size)


def _blend(levels: Sequence[Nodes], decode: Decoder, size: int) -> _Layers:
    shape = _leaf_shape(levels)
    degrees = shape[-len(levels) :]
    images = shape[: -len(levels)]
    shown = alive(level.pres for level in levels)[-1].expand(shape) > FAINT
    drawn, leaf = shown.nonzero(as_tuple=True), shown.flatten().nonzero()[:, 0]

    def of_leaves(field: Tensor | None, event_dims: int = 0) -> Tensor:
        assert field is not None
        return field.expand(shape + field.shape[field.dim() - event_dims :])[drawn]

    frame = of_leaves(levels[-1].frame, 1)
    logits, colors = decode(of_leaves(levels[-1].addr, 1), of_leaves(levels[-1].what, 1))
    inverse = invert(frame)
    pixel, points, used = _support(frame, inverse, logits, size)
    in_leaf = map_points(inverse, points)

    def total(values: Tensor, leaves_per_node: int) -> Tensor:
        """At each leaf's pixels, the sum of `values` over the leaves that share that leaf's node."""
        nodes, node = (leaf // leaves_per_node).unique_consecutive(return_inverse=True)
        where = (node[:, None] * size**2 + pixel).flatten()
        sums = values.new_zeros(len(nodes) * size**2).scatter_add_(0, where, values.flatten())
        return sums.gather(0, where).view_as(values)

    # `share` is each leaf's term in the mask of its ancestor at the current level.
    share = to_mask(_read(logits, in_leaf)[:, 0]) * used
    leaves_per_node = 1
    for level, degree in zip(reversed(levels), reversed(degrees), strict=True):
        share = share * of_leaves(level.pres)[:, None]
        if level.box is not None:
            share = share * _box_mask(of_leaves(level.frame, 1), of_leaves(level.box, 1), points, size)
        mask = share if leaves_per_node == 1 else total(share, leaves_per_node)
        leaves_per_node *= degree
        claim = share * mask * _nearness(of_leaves(level.depth))[:, None]  # sums to m² exp(-depth) in a node
        share = claim * mask / (total(claim, leaves_per_node) + _EPSILON)

    return _Layers(torch.Size(images), leaves_per_node, leaf, pixel, share, _read(colors, in_leaf))


def box_masks(nodes: Nodes, size: int) -> Float[Tensor, "*nodes size size"]:
    """Each inner node's box, on a full canvas."""
    assert nodes.box is not None
    shape = torch.broadcast_shapes(nodes.frame.shape[:-1], nodes.box.shape[:-1])
    frame, box = (field.expand(*shape, -1).flatten(0, -2) for field in (nodes.frame, nodes.box))
    return _box_mask(frame, box, lattice(size, frame).T.expand(len(frame), -1, -1), size).view(*shape, size, size)


def _box_mask(frame: Tensor, box: Tensor, points: Float[Tensor, "n 2 points"], size: int) -> Float[Tensor, "n points"]:
    """One inside each box and zero outside, over an edge one pixel wide, which gives the box a gradient."""
    pixel_frame = torch.where(torch.arange(4, device=frame.device) == 2, math.log(2 / size), frame)
    half = box * frame[:, 2:3].exp() * (size / 2) + 0.5
    across, down = hardtanh(half[..., None] - map_points(invert(pixel_frame), points).abs(), 0, 1).unbind(1)
    return across * down


@torch.no_grad()
def _support(
    frame: Tensor, inverse: Tensor, logits: Tensor, size: int
) -> tuple[Int[Tensor, "n points"], Float[Tensor, "n 2 points"], Float[Tensor, "n points"]]:
    """Where each leaf's mask is not zero: the flat indices, the places, and a 0 for those that only fill up a row."""
    xs, ys, pixel = _windows(frame, foreground_radius(logits), size)
    shows = to_mask(_read(logits, map_grid(inverse, xs, ys).flatten(2))[:, 0]) != 0
    place = shows.cumsum(1)
    count = place[:, -1:].clone()
    most = max(1, int(count.max())) if len(count) else 1
    pixel = pixel.new_zeros(len(pixel), 1 + most).scatter_(1, place.mul_(shows), pixel)[:, 1:]
    points = lattice(size, frame).T.contiguous().expand(len(pixel), -1, -1).gather(2, pixel[:, None].expand(-1, 2, -1))
    return pixel, points, (torch.arange(most, device=count.device) < count).to(frame)


def _windows(frame: Float[Tensor, "n 4"], radius: Float[Tensor, " n"], size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Equal squares of pixels that cover `radius` around each frame: their x's, their y's and their flat indices."""
    frame = frame.nan_to_num()
    side = min(size, math.ceil(float((radius * frame[:, 2].exp()).max()) * size) + 1) if len(frame) else 1
    corner = ((frame[:, :2] + 1) * size / 2 - side / 2).round().clamp(0, size - side).long()
    columns, rows = (corner[..., None] + torch.arange(side, device=frame.device)).unbind(1)
    axis = ticks(size, frame)
    return axis[columns], axis[rows], (rows[:, :, None] * size + columns[:, None, :]).flatten(1)


def _planes(image: Int[Tensor, " n"], pixel: Int[Tensor, "n points"], size: int) -> Int[Tensor, "n 3 points"]:
    """Where the leaves' pixels lie in a flattened batch of images."""
    return (3 * image[:, None] + torch.arange(3, device=image.device))[..., None] * size**2 + pixel[:, None]


def _read(patches: Float[Tensor, "n c _ _"], points: Float[Tensor, "n 2 points"]) -> Float[Tensor, "n c #points"]:
    return (patches if patches.shape[-1] == 1 else sample(patches, points[:, :, None]))[:, :, 0]


def _nearness(depth: Tensor) -> Tensor:
    return (-depth.clamp(-8, 8)).exp()


def _leaf_shape(levels: Sequence[Nodes]) -> torch.Size:
    """Conditioning can leave any one field without the particle dimensions that the others have."""
    scalars = [field.shape for level in levels for field in (level.pres, level.depth)]
    fields = (field for level in levels for field in (level.frame, level.what, level.box, level.addr))
    return torch.Size(torch.broadcast_shapes(*scalars, *(field.shape[:-1] for field in fields if field is not None)))
