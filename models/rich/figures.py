"""The canvas for things among clutter. A frozen tokenizer reads the image, and the nodes explain what it sees."""

from typing import TYPE_CHECKING

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config import RICHConfig
from probvc.models.noise import only_visible, pixel_noise
from probvc.models.rich.canvas import Observed, Tiled
from probvc.models.rich.level import Level, Patch
from probvc.models.rich.scene import in_a_row
from probvc.nn.rich.backgrounds import Backdrop
from probvc.nn.rich.figures import PLANES, ZOOM, FigureNet
from probvc.nn.rich.filling import filled_in
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.silhouettes import Silhouettes
from probvc.nn.rich.tiles import DISC, USUAL_HALF, Shape, Tiles, reach_into, resample
from probvc.nn.rich.windows import Present, close_pairs

if TYPE_CHECKING:
    from probvc.models.rich.model import RICHModel

_WEIGHT = 300 / 160  # two of the usual size in one box pay 300 nats by default
_SHALLOWEST = 4.5  # pixels: what reaches less far into the image is no thing of it
_FREE = 0.25  # two nodes pay nothing while their boxes have a lower IoU


class Figures(Tiled):
    """figure = tokenizer(image): whether each pixel is of a thing, its place in that thing, and the thing's size.

    figure ~ N(render(tree), sigma²), where stuff of any look is zero

    Half of a thing disagrees with its pixels about their places and its size, so a split does not pay.
    """

    def build(self, model: "RICHModel") -> list[Level]:
        config = model.config
        model.patches, model.tokenizer = (
            Silhouettes(config.templates, config.what_dim, config.turning),
            FigureNet.shipped(),
        )
        return [Level("part", -1, Tiles(), config.what_dim, Patch(config.templates, config.what_dim))]

    def rebuild(self, model: "RICHModel") -> None:
        """No weight depends on the open settings."""

    def observed(self, model: "RICHModel", x: Tensor, visible: Tensor | None) -> Observed:
        height, width = shape = model.seen_as((x.shape[2], x.shape[3]))
        if visible is not None:
            x, visible = filled_in(x, visible), resample(visible.to(x), shape) > 0.5
        return Observed(self.planes(model, resample(x, (ZOOM * height, ZOOM * width))), visible)

    def planes(self, model: "RICHModel", x: Tensor) -> Tensor:
        """What is observed of images at the tokenizer's scale."""
        return model.tokenizer.planes(x)

    def charges(self, model: "RICHModel", tree: dict[str, Nodes], shape: Shape) -> dict[str, Tensor]:
        things = in_a_row(tree, self.things)
        shares = {"overlap": _WEIGHT * _duplicates(things), "edge": _slivers(things, shape)}
        return {name: model.config.overlap * each.sum(-1)[(..., *[None] * len(tree))] for name, each in shares.items()}

    def sample_background(self, model: "RICHModel", shape: Shape) -> Backdrop:
        return Backdrop(model.patches.templates.new_zeros(()).expand(1, *[1] * len(model.levels), 3, *shape))

    def noise(self, config: RICHConfig, drawn: Tensor) -> dist.TorchDistribution:
        return pixel_noise(config, drawn, config.contrast_sigma)

    def over_pixels(
        self, likelihood: dist.TorchDistribution, behind: Backdrop | None, visible: Tensor | None
    ) -> dist.TorchDistribution:
        return only_visible(likelihood, visible)

    def left_for_nodes(self, observed: Tensor, behind: Backdrop | None) -> Tensor:
        return observed[:, :PLANES]

    def picture(self, likelihood: dist.TorchDistribution, drawn: Tensor, behind: Backdrop | None) -> Tensor:
        return figure_picture(drawn)


def figure_picture(planes: Float[Tensor, "*n 5 height width"]) -> Float[Tensor, "*n 3 height width"]:
    """Things on black, each redder towards its right, and bluer towards its foot."""
    cover, across, down = planes[..., :3, :, :].unbind(-3)
    return torch.stack([0.7 * cover + 0.3 * across, 0.7 * cover, 0.7 * cover + 0.3 * down], -3)


def _duplicates(nodes: Nodes) -> Float[Tensor, "*images cells"]:
    """Each node's share of a charge that is 1 for two of the usual size in one box. They could share out its pixels."""
    present = Present.of(nodes)
    boxes, pres = present.boxes(nodes), present.take(nodes.pres, 0)
    centre, half, (a, b) = boxes.centre.detach(), DISC * boxes.half.detach(), close_pairs(boxes)
    sides = (half[a] + half[b] - (centre[a] - centre[b]).abs()).relu().minimum(2 * half[a].minimum(half[b]))
    both, areas = sides.prod(1), 4 * half.prod(1)
    depth = ((both / (areas[a] + areas[b] - both) - _FREE) / (1 - _FREE)).relu()
    pairs = pres[a] * pres[b] * depth * both / (2 * DISC * USUAL_HALF) ** 2
    return present.put(torch.zeros_like(pres).index_add(0, torch.cat([a, b]), pairs.repeat(2) / 2)[:, None])[..., 0]


def _slivers(nodes: Nodes, shape: Shape) -> Float[Tensor, "*images cells"]:
    """Nearly 1 for a node of which the image's edge leaves only a sliver."""
    assert nodes.box is not None
    centre, half = nodes.frame[..., :2].detach(), (DISC * nodes.frame[..., 2:3].exp() * nodes.box).detach()
    return nodes.pres * (4 * (_SHALLOWEST - reach_into(shape, centre, half))).sigmoid()
