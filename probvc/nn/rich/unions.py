"""Propose one node in the place of each cluster of a tiled model's nodes that overlap."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import DISC, LARGEST_HALF, Tiles
from probvc.nn.rich.windows import Present, close_pairs


class Unions(NamedTuple):
    """Places are counted through the cells of all images."""

    members: Int[Tensor, " members"]
    cluster: Int[Tensor, " members"]
    """The union that each member belongs to."""
    place: Int[Tensor, " unions"]
    """The empty cell that is to hold each union."""
    pose: Float[Tensor, "unions 4"]


def unions(nodes: Nodes, tiles: Tiles) -> Unions:
    """Each union has the box around its members' ellipses. Clusters that are too large for one node have none."""
    present = Present.of(nodes)
    boxes, places = present.boxes(nodes), present.places[0] * len(tiles) + present.places[1]
    radii, (a, b) = DISC * boxes.half, close_pairs(boxes)
    meet = ((boxes.centre[a] - boxes.centre[b]) / (radii[a] + radii[b])).norm(dim=1) < 1
    graph = coo_array((np.ones(int(meet.sum())), (a[meet].tolist(), b[meet].tolist())), (1 + len(places),) * 2)
    cluster = torch.from_numpy(connected_components(graph, directed=False)[1][:-1]).to(places)

    def each(values: Tensor, reduce: str) -> Tensor:
        index = cluster[:, None].expand_as(values)
        return torch.zeros_like(values).scatter_reduce(0, index, values, reduce, include_self=False)

    low, high = each(boxes.centre - radii, "amin"), each(boxes.centre + radii, "amax")
    centre, half, image = (low + high) / 2, (high - low) / 2 / DISC, each(boxes.image[:, None], "amax")[:, 0]
    several = cluster.bincount(minlength=len(cluster)) > 1
    chosen = (several & (half.amax(1) < LARGEST_HALF)).nonzero()[:, 0]
    distance = torch.cdist(centre[chosen], tiles.centres(centre)).masked_fill(nodes.pres[image[chosen]] > 0, torch.inf)
    cell = distance.argmin(1)
    is_member = torch.isin(cluster, chosen)
    numbers = torch.searchsorted(chosen, cluster[is_member])
    pose = tiles.poses(centre[chosen], half[chosen], cell)
    return Unions(places[is_member], numbers, image[chosen] * len(tiles) + cell, pose)
