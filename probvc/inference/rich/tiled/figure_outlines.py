"""Where the nodes of a model that observes a figure show: each pixel of a thing goes to the node that explains it."""

from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from probvc.inference.rich.tiled.outlines import Outlines
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.silhouettes import Silhouettes
from probvc.nn.rich.tiles import DISC, resample
from probvc.nn.rich.windows import windows

_AGREEMENT = 0.4  # the usual error in a pixel's place and log size
_LEAST = 0.003  # a pixel that no node explains so well is left to none


class FigureOutlines(Outlines):
    """A node's own outline is coarse. The `planes` [n, 5, height, width] that were observed have the detail."""

    planes: Tensor

    def _strength(self, nodes: Nodes) -> Tensor:
        masks = self.model.patches(self.present.take(nodes.addr), self.present.take(nodes.what))
        return masks / masks.amax((2, 3), keepdim=True)

    def _color(self, pixels: Tensor) -> Float[Tensor, "n 3"]:
        return self.model.patches.z_color((pixels * self.strength).sum((2, 3)) / self.strength.sum((2, 3)))

    def extents(self) -> tuple[Float[Tensor, "n 2"], Float[Tensor, "n 4"]]:
        """The box is the node's own, since that is what its pixels name."""
        (_, centre, half), limit = self.boxes, self.boxes.centre.new_tensor(self.shape[::-1])
        low, high = ((centre + sign * DISC * half).clamp(0 * limit, limit) for sign in (-1, 1))
        return super().extents()[0].clamp(low, high), torch.cat([low, high - low], 1)

    @torch.no_grad()
    def labels(self) -> NDArray[np.int32]:
        boxes, seen_as = self.present.boxes(self.nodes), (self.planes.shape[2], self.planes.shape[3])
        numbers = self.present.take((self.nodes.pres > 0).cumsum(1), 0)
        votes = cast(Silhouettes, self.model.patches).votes(boxes)
        layers = torch.cat([votes, 0.05 + avg_pool2d(self.strength, 3, 1, 1), torch.ones_like(self.strength)], 1)
        # The best fit and its node's number share one integer, so that a single maximum finds both.
        best = numbers.new_zeros(self.planes[:, 0].numel())
        for each in windows(boxes, seen_as, layers.shape[-1]):
            (cover, seen), (drawn, mask, inside) = (
                each.cut(self.planes).split([1, 4], 1),
                each.paint(layers).split([4, 1, 1], 1),
            )
            error = seen / (cover + 1e-6) - drawn / (inside + 1e-6)
            fit = (mask * (1 + error.square().sum(1, keepdim=True) / _AGREEMENT**2) ** -2)[:, 0]
            keys = ((2**24 * fit).long() << 32) + numbers[each.nodes, None, None]
            best.scatter_reduce_(0, each.pixels(seen_as).flatten(), (keys * (fit > _LEAST)).flatten(), "amax")
        owner = (best % 2**32).view(-1, 1, *seen_as).float() * (self.planes[:, :1] > 0.3)
        owner = owner.where(owner > 0, max_pool2d(owner, 3, 1, 1))  # the finer edge may lie a little further out
        inside = resample(self.planes[:, :1], self.shape) > 0.5
        return (interpolate(owner, self.shape, mode="nearest-exact") * inside)[:, 0].int().cpu().numpy()
