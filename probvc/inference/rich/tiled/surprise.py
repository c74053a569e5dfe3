"""Where an image is least like those that a tiled model was trained on.

The model's cost, -log p(x, z) at the likeliest parse, is a sum over pixels and nodes. It is mapped, and summed in a
window of an object's size. So a thing is surprising whether the guide leaves it out or draws it with an odd node.
"""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pyro import poutine
from pyro.poutine.trace_struct import Trace
from scipy import ndimage
from torch import Tensor

from probvc.inference.rich.tiled.mosaic import Tile
from probvc.inference.rich.traces import tree_of
from probvc.models.rich import RICHModel
from probvc.models.rich.likelihood import OnBackground, pixel_costs
from probvc.models.rich.scene import in_a_row
from probvc.nn.rich.tiles import OBJECT_WIDTH
from probvc.nn.rich.windows import Present

_WINDOW = OBJECT_WIDTH / 3  # the deviation of the Gaussian window, whose peak is 1


def worst_place(costs: Float[Tensor, "height width"], tile: Tile) -> tuple[float, float, float]:
    """The nats in the costliest window of a tile's core, and its x and y in the image."""
    nats = 2 * math.pi * _WINDOW**2 * ndimage.gaussian_filter(costs.cpu().numpy(), _WINDOW, mode="constant")
    y, x = (
        span.start + (np.arange(count) + 0.5) * (span.stop - span.start) / count
        for span, count in zip(tile.seen, nats.shape, strict=True)
    )
    rows, columns = ((core.start <= at) & (at < core.stop) for core, at in zip(tile.core, (y, x), strict=True))
    row, column = np.unravel_index((nats * rows[:, None] * columns).argmax(), nats.shape)
    return max((0.0, 0.0, 0.0), (float(nats[row, column]), float(x[column]), float(y[row])))


@torch.no_grad()
def cost_maps(model: RICHModel, trace: Trace, x: Float[Tensor, "n 3 _ _"]) -> Float[Tensor, "n height width"]:
    """In nats at the model's scale: each pixel's whitened error, and each node's oddness at its centre."""
    sites: Any = poutine.trace(poutine.replay(model.forward, trace)).get_trace(x).nodes
    likelihood, seen = sites["image"]["fn"], sites["image"]["value"]
    if isinstance(likelihood, OnBackground):
        likelihood, seen = likelihood.contrast, likelihood.behind.contrast_of(seen)
    costs, tree = pixel_costs(likelihood, seen).flatten(1, -3).sum(1), tree_of(trace)

    for level in tree:
        latents = (sites[f"{level}_{name}"] for name in ("pose", "addr", "what"))
        oddness = sum(site["fn"].log_prob(site["fn"].mode) - site["fn"].log_prob(site["value"]) for site in latents)
        present = Present.of(nodes := in_a_row(tree, level))
        boxes = present.boxes(nodes)
        columns, rows = boxes.centre.long().T
        places = boxes.image, rows.clamp(0, costs.shape[1] - 1), columns.clamp(0, costs.shape[2] - 1)
        costs = costs.index_put(places, present.take(torch.as_tensor(oddness).flatten(1), 0), accumulate=True)
    return costs
