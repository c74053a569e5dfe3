"""The noise inside each inner node's box, with which training tightens the boxes."""

import torch
from torch import Tensor

from probvc.config import RICHConfig
from probvc.models.rich.scene import walk
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.render import box_masks

_COVER_SIDE = 32


def box_noise_cost(tree: dict[str, Nodes], deviation: float, config: RICHConfig) -> Tensor:
    """The nats that noise inside the boxes costs an image on average, so smaller boxes pay less.

    The paper draws the noise. Its expectation has the same gradient without the variance, and needs no pixels.
    """
    cover = torch.zeros(())
    for _, nodes, alive in list(walk(tree))[:-1]:
        boxes = box_masks(nodes, _COVER_SIDE) * alive.detach()[..., None, None]
        cover = cover + boxes.sum(tuple(range(-2 - len(tree), -2)), keepdim=True).square().mean((-1, -2))
    return 0.5 * (deviation / config.sigma) ** 2 * 3 * config.image_size**2 * cover
