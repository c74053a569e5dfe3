"""The charge on nodes that lie on top of each other."""

import os

from jaxtyping import Float
from torch import Tensor

from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import DISC, USUAL_HALF
from probvc.nn.rich.windows import Present, close_pairs

FORM, WIDTH, POSE = os.environ.get("FORM", "old"), float(os.environ.get("WIDTH", 1)), float(os.environ.get("POSE", 0))
SZ, EDGE = float(os.environ.get("SZ", 1)), float(os.environ.get("EDGE", 0))


def overlap(nodes: Nodes, shape) -> Float[Tensor, "*images 1"]:
    present = Present.of(nodes)
    boxes, pres = present.boxes(nodes), present.take(nodes.pres, 0)
    a, b = close_pairs(boxes)
    centre, half = (each if POSE else each.detach() for each in (boxes.centre, boxes.half))
    size = (half.prod(1).sqrt() / USUAL_HALF) ** SZ
    if FORM == "old":
        gap = (centre[a] - centre[b]) / (WIDTH * DISC * half[a].maximum(half[b]))
        pairs = (-0.5 * gap.square().sum(1)).exp() * size[a] * size[b]
    else:
        apart = (((centre[a] - centre[b]) / (WIDTH * DISC * (half[a] + half[b]))).square().sum(1) + 1e-6).sqrt()
        pairs = (2 * (1 - apart)).clamp(0, 1) * (
            size[a] * size[b] if "m" not in FORM else (1 + size[a].maximum(size[b]) ** 4) / 2
        )
    if "c" in FORM:
        color = present.take(nodes.what)[:, :3]
        color = color if POSE else color.detach()
        pairs = pairs * (0.1 + 0.25 * (color[a] * color[b]).sum(1).relu())
    images = present.plates[:-1]
    inside = centre.minimum(centre.new_tensor(shape[::-1]) - centre)
    beyond = EDGE * pres * (3.5 - inside - DISC * half).sigmoid().amax(1)
    return (
        pres.new_zeros(images.numel())
        .index_add(0, boxes.image, beyond)
        .index_add(0, boxes.image[a], pres[a] * pres[b] * pairs)
        .view(*images, 1)
    )
