"""Where an image is least like those that a tiled model was trained on.

The model's cost, -log p(x, z) at the likeliest parse, is a sum over pixels and nodes. It is mapped, and summed in a
window of an object's size. So a thing is surprising whether the guide leaves it out or draws it with an odd node.
"""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from pyro import poutine
from scipy import ndimage
from torch import Tensor

from probvc.guides.rich import TreeGuide
from probvc.inference.batching import as_tensor
from probvc.inference.rich.tiled.mosaic import tiles_of
from probvc.inference.rich.traces import trace_ascended, tree_of
from probvc.models.images import as_images
from probvc.models.rich.likelihood import OnBackground, pixel_costs
from probvc.models.rich.scene import in_a_row
from probvc.nn.rich.tiles import OBJECT_WIDTH
from probvc.nn.rich.windows import Present

_WINDOW = OBJECT_WIDTH / 3  # the deviation of the Gaussian window, whose peak is 1


def worst_place(guide: TreeGuide, pixels: NDArray[Any]) -> tuple[float, float, float]:
    """The nats in the costliest window of an image [height, width, 3], and its x and y."""
    worst = [(0.0, 0.0, 0.0)]
    for tile in tiles_of(pixels, guide.model.config):
        costs = cost_map(guide, as_tensor(seen := pixels[tile.seen], next(guide.parameters()).device)).cpu().numpy()
        nats = 2 * math.pi * _WINDOW**2 * ndimage.gaussian_filter(costs, _WINDOW, mode="constant")
        y, x = (
            span.start + (np.arange(count) + 0.5) * side / count
            for span, count, side in zip(tile.seen, nats.shape, seen.shape, strict=False)
        )
        rows, columns = ((core.start <= at) & (at < core.stop) for core, at in zip(tile.core, (y, x), strict=True))
        row, column = np.unravel_index((nats * rows[:, None] * columns).argmax(), nats.shape)
        worst.append((float(nats[row, column]), float(x[column]), float(y[row])))
    return max(worst)


@torch.no_grad()
def cost_map(guide: TreeGuide, x: Float[Tensor, "1 3 _ _"]) -> Float[Tensor, "height width"]:
    """In nats at the model's scale: each pixel's whitened error, and each node's oddness at its centre."""
    with guide.model.observing(x := as_images(x, guide)):
        trace = trace_ascended(guide, x)
        sites: Any = poutine.trace(poutine.replay(guide.model.forward, trace)).get_trace(x).nodes
    likelihood, seen = sites["image"]["fn"], sites["image"]["value"]
    if isinstance(likelihood, OnBackground):
        likelihood, seen = likelihood.contrast, likelihood.behind.contrast_of(seen)
    costs, tree = pixel_costs(likelihood, seen).flatten(0, -3).sum(0), tree_of(trace)

    for level in tree:
        latents = (sites[f"{level}_{name}"] for name in ("pose", "addr", "what"))
        oddness = sum(site["fn"].log_prob(site["fn"].mode) - site["fn"].log_prob(site["value"]) for site in latents)
        present = Present.of(nodes := in_a_row(tree, level))
        columns, rows = present.boxes(nodes).centre.long().T
        places = rows.clamp(0, costs.shape[0] - 1), columns.clamp(0, costs.shape[1] - 1)
        costs = costs.index_put(places, present.take(torch.as_tensor(oddness).flatten(1), 0), accumulate=True)
    return costs
