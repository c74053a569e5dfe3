"""Move patches into and out of images. Boxes are upright, so each resampling is two small matrix products."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probvc.neighbours import point_tree
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import DISC, Shape

FAINT = 0.03  # a relaxed presence below this is neither looked at nor drawn
_SMALLEST_WINDOW = 14
_PIXELS_AT_ONCE = 2**18


class Boxes(NamedTuple):
    """Some nodes' places in a batch of images, in pixels."""

    image: Int[Tensor, " n"]
    centre: Float[Tensor, "n 2"]
    half: Float[Tensor, "n 2"]


def close_pairs(boxes: Boxes) -> Int[Tensor, "2 pairs"]:
    """Each pair of boxes in one image whose ellipses could meet, and some more."""
    reach = 2 * DISC * float(boxes.half.detach().nan_to_num(0, 0).max()) if len(boxes.half) else 0.0
    places = torch.column_stack([boxes.centre, 2 * reach * boxes.image])  # the third axis keeps the images apart
    pairs = point_tree(places.detach().nan_to_num(0, 0, 0).cpu().numpy()).query_pairs(reach, output_type="ndarray")
    return torch.from_numpy(pairs).to(boxes.image).T


class Present(NamedTuple):
    """Picks the nodes that are drawn out of their plates [*images, cells]."""

    plates: torch.Size
    places: tuple[Tensor, ...]

    @classmethod
    def of(cls, nodes: Nodes) -> "Present":
        vectors = (field.shape[:-1] for field in (nodes.frame, nodes.what, nodes.addr) if field is not None)
        plates = torch.Size(np.broadcast_shapes(nodes.pres.shape, *vectors))  # torch's own would import SymPy
        return cls(plates, (nodes.pres.expand(plates) > FAINT).nonzero(as_tuple=True))

    def take(self, field: Tensor | None, event_dims: int = 1) -> Tensor:
        assert field is not None
        return field.expand(self.plates + field.shape[field.dim() - event_dims :])[self.places]

    def put(self, rows: Float[Tensor, "n d"]) -> Float[Tensor, "*plates d"]:
        """The inverse of `take`, with zeros for the other nodes."""
        return rows.new_zeros(*self.plates, rows.shape[-1]).index_put(self.places, rows)

    def boxes(self, nodes: Nodes) -> Boxes:
        images = torch.arange(self.plates[:-1].numel(), device=nodes.pres.device).view(*self.plates[:-1], 1)
        frame = self.take(nodes.frame)
        return Boxes(self.take(images, 0), frame[:, :2], frame[:, 2:3].exp() * self.take(nodes.box))


class Windows(NamedTuple):
    """Equal rectangles of pixels, each of which holds one box."""

    nodes: Int[Tensor, " n"]
    across: Float[Tensor, "n 1 width side"]
    down: Float[Tensor, "n 1 height side"]
    corner: Int[Tensor, "n 3"]  # image, top and left

    def pixels(self, shape: Shape) -> Int[Tensor, "n height width"]:
        """Counted through all of the images, which are of `shape`."""
        image, top, left = self.corner.T[..., None, None]
        rows, columns = (torch.arange(each.shape[2], device=each.device) for each in (self.down, self.across))
        return (image * shape[0] + top + rows[:, None]) * shape[1] + (left + columns)

    def split(self) -> Iterator["Windows"]:
        """Into parts that stay in the cache."""
        count = math.ceil(_PIXELS_AT_ONCE / (self.down.shape[2] * self.across.shape[2]))
        return map(Windows, *(field.split(count) for field in self))

    def paint(self, patches: Float[Tensor, "all c side side"]) -> Float[Tensor, "n c height width"]:
        return self.down @ patches[self.nodes] @ self.across.mT

    def shrink(self, pixels: Float[Tensor, "n c height width"]) -> Float[Tensor, "n c side side"]:
        across, down = (weights / (weights.sum(-2, keepdim=True) + 1e-3) for weights in (self.across, self.down))
        narrow = (pixels.flatten(1, 2) @ across[:, 0]).unflatten(1, pixels.shape[1:3])  # one product for all channels
        return down.mT @ narrow

    def cut(self, images: Float[Tensor, "images c _ _"]) -> Float[Tensor, "n c height width"]:
        image, top, left = self.corner.T
        every = images.unfold(2, self.down.shape[2], 1).unfold(3, self.across.shape[2], 1)  # a view of all windows
        return every[image, :, top, left]


def windows(boxes: Boxes, shape: Shape, side: int) -> Iterator[Windows]:
    """Windows for patches of `side` in the `boxes`, in a few sizes, so that small nodes do not pay for large ones."""
    needed = 2 * (1 + 1 / side) * boxes.half.detach().nan_to_num(0, 0).amax(1)
    sizes = (2 * (needed / _SMALLEST_WINDOW).clamp(min=1).log2()).ceil()
    for size in sizes.unique().tolist():
        nodes, length = (sizes == size).nonzero()[:, 0], math.ceil(_SMALLEST_WINDOW * 2 ** (size / 2))
        (left, across), (top, down) = (
            _interpolation(boxes.centre[nodes, axis], boxes.half[nodes, axis], min(length, limit), limit, side)
            for axis, limit in enumerate(reversed(shape))
        )
        yield Windows(nodes, across[:, None], down[:, None], torch.stack([boxes.image[nodes], top, left], 1))


def _interpolation(centre: Tensor, half: Tensor, length: int, limit: int, side: int) -> tuple[Tensor, Tensor]:
    """Along one axis: each window's start, and the weight that each of its pixels gives to each point of the patch."""
    start = (centre.detach().nan_to_num() - length / 2).round().clamp(0, limit - length).long()
    pixels = start[:, None] + torch.arange(length, device=centre.device)
    on_patch = ((pixels + 0.5 - centre[:, None]) / half[:, None] + 1) * side / 2 - 0.5
    return start, (1 - (on_patch[..., None] - torch.arange(side, device=centre.device)).abs()).relu()


@torch.no_grad()
def glimpses(images: Float[Tensor, "images c _ _"], boxes: Boxes, side: int) -> Float[Tensor, "n c side side"]:
    """What lies in each box. Each point of a glimpse is the mean of the pixels that it would paint."""
    seen = images.new_zeros(len(boxes.image), images.shape[1], side, side)
    for each in windows(boxes, (images.shape[2], images.shape[3]), side):
        seen[each.nodes] = each.shrink(each.cut(images))
    return seen


def composite(
    patches: Float[Tensor, "n c+1 side side"], depth: Float[Tensor, " n"], boxes: Boxes, count: int, shape: Shape
) -> Float[Tensor, "count c height width"]:
    """Blend patches of masked colours x_v and masks m_v into `count` images that are zero elsewhere:

    image = (1 - Π_v (1 - m_v)) · Σ_v x_v exp(-depth_v) / Σ_v m_v exp(-depth_v)
    """
    sums, nearness = patches.new_zeros(patches.shape[1] + 1, count * math.prod(shape)), (-depth.clamp(-3, 3)).exp()
    for each in windows(boxes, shape, patches.shape[-1]):
        layers = each.paint(patches)
        terms = torch.cat([layers * nearness[each.nodes, None, None, None], torch.log1p(-0.999 * layers[:, -1:])], 1)
        places = each.pixels(shape).flatten().expand(len(sums), -1)  # index_add_ takes four times as long
        sums.scatter_add_(1, places, terms.transpose(0, 1).flatten(1))
    colors, weight, log_clear = sums.view(-1, count, *shape).split([len(sums) - 2, 1, 1])
    return (colors * (-log_clear.expm1() / (weight + 1e-4))).transpose(0, 1)
