"""The charge on a tiled model's nodes for lying on top of each other, or almost wholly beyond the image.

The likelihood alone would buy a second node to patch the first one's texture, or draw a large object in pieces. What
that gains grows with the square of the contrast, and steeply with the size, so the charge does too.

Only presence gets a gradient from it. Given one for their poses, two nodes would step apart and share the object.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import DISC, USUAL_HALF, Shape, reach_into
from probvc.nn.rich.windows import Present, close_pairs

_FREE = 0.9  # two nodes pay nothing beyond this share of the distance at which their ellipses would just touch
_SHALLOWEST = 3.5  # pixels: a node that reaches less far into the image is no object of it, and pays as a pair does


def overlap(nodes: Nodes, shape: Shape) -> Float[Tensor, "*images cells"]:
    """Each node's share of the charge. Two like nodes of the usual size and contrast, in one place, pay about 1."""
    present = Present.of(nodes)
    boxes, pres = present.boxes(nodes), present.take(nodes.pres, 0)
    centre, radii, color = boxes.centre.detach(), DISC * boxes.half.detach(), present.take(nodes.what)[:, :3].detach()

    a, b = close_pairs(boxes)
    apart = ((centre[a] - centre[b]) / (radii[a] + radii[b])).norm(dim=1)
    depth = (2 - 2 * apart / _FREE).clamp(0, 1)
    area = radii.prod(1) / (DISC * USUAL_HALF) ** 2
    largeness = (1 + area[a].maximum(area[b]) ** 1.5) / 2
    likeness = 0.1 + 0.25 * (color[a] * color[b]).sum(1).relu()
    pairs = pres[a] * pres[b] * depth * largeness * likeness

    own = pres * (_SHALLOWEST - reach_into(shape, centre, radii)).sigmoid()
    return present.put(own.index_add(0, torch.cat([a, b]), pairs.repeat(2) / 2)[:, None])[..., 0]
