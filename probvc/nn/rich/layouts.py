"""A memory of layouts: for each type of parent, which of its cells hold a child, where, and of what kind."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probvc.nn.codebook import Components
from probvc.nn.rich.cells import Cells

_PACE = 5.0  # a table has no hidden layers to speed it up, and under plain SVI it shares their learning rate


class Layouts(nn.Module):
    """From a parent's z_what to the prior of its children: the row of the component that z_what is nearest to.

    A row holds, for each cell, what a level's network would give: presence, the mean and the spread of the pose, and
    the kinds. The rows start as different constellations of every size, as the centres of k-means start apart.
    """

    pace: Tensor

    def __init__(self, types: Components, cells: Cells, spread: Float[Tensor, " 5"], kinds: int) -> None:
        super().__init__()
        self._types = (types,)  # in a tuple, since the parent's level owns them
        count, degree = len(types.loc), len(cells)
        filled = torch.rand(count, degree).argsort(1) <= (torch.arange(count) % degree)[:, None]
        centres = cells.centres.view(degree, 2)
        position = 0.7 * centres + 0.15 * torch.randn(count, degree, 2)
        position -= (filled[..., None] * position).sum(1, keepdim=True) / filled.sum(1)[:, None, None]
        table = torch.zeros(count, degree, 1 + 2 * 5 + kinds)
        pres, place, _, place_spread, _ = table.split([1, 2, 3, 2, 3 + kinds], -1)
        pres[..., 0] = torch.where(filled, 1.5, -0.3)
        place[:] = ((position - centres) / cells.reach).clamp(-0.9, 0.9).atanh() / spread[:2]
        place_spread[:] = 0.5 * math.log(0.4)
        pace = torch.full_like(table[0], _PACE)
        pace[:, 3] *= 4  # the mean size: the usual one is only a guess, and its unit is small
        self.register_buffer("pace", pace.flatten(), persistent=False)
        self.table = nn.Parameter(table.flatten(1) / self.pace)

    def forward(self, what: Float[Tensor, "*n what"]) -> Float[Tensor, "*n outputs"]:
        nearest = (what[..., None, :] - self._types[0].loc).square().sum(-1).argmin(-1)
        return self.pace * nn.functional.embedding(nearest, self.table)
