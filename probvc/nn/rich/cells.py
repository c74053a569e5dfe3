"""Node grounding: each child of a node belongs to one cell of a grid over that node."""

import itertools
import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from probvc.nn.networks import lattice
from probvc.nn.rich.frames import Frame
from probvc.nn.rich.nodes import Pose

_FEW = 4  # up to this many cells, trying every matching is quicker than a trip to SciPy, and stays on the device


class Cells(nn.Module):
    """The grid x grid overlapping cells of one level, each `slots` times, laid along the plate dimension `dim`."""

    centres: Tensor
    orders: Tensor

    def __init__(self, grid: int, overlap: float, scale: float, dim: int, slots: int = 1) -> None:
        super().__init__()
        self.reach = (1 + overlap) / grid
        self.log_scale = math.log(scale)
        # The slots of one cell stand in a small ring, so that each has a side of the cell for its own.
        ring = torch.polar(torch.tensor(0.4 / grid * (slots > 1)), torch.arange(slots) * (2 * math.pi / slots))
        centres = (lattice(grid, torch.empty(0))[:, None] - torch.view_as_real(ring)).reshape(-1, *[1] * (-dim - 1), 2)
        self.register_buffer("centres", centres, persistent=False)
        orders = torch.tensor(list(itertools.permutations(range(min(len(centres), _FEW)))))
        self.register_buffer("orders", orders, persistent=False)

    def __len__(self) -> int:
        return len(self.centres)

    def frame(self, pose: Pose) -> Frame:
        """A child's frame in its parent's coordinates. No pose takes it beyond its cell's reach."""
        position = self.centres + self.reach * pose[..., :2].tanh()
        log_size = (self.log_scale + pose[..., 2:3]).clamp(-8, 4)  # so that no sampler can overflow the renderer
        return torch.cat([position, log_size, pose[..., 3:4]], -1)

    def box(self, pose: Pose) -> None:
        """The pose gives no box: a leaf fills its square, and an inner node's box is a latent of its own."""

    def apart(self, like: Tensor) -> Bool[Tensor, "cells cells ..."]:
        """Each cell alone, in its plate's shape, since any two may overlap."""
        return torch.eye(len(self), dtype=torch.bool, device=like.device).view(-1, *self.centres.shape[:-1])

    def unconstrain(self, frame: Frame) -> tuple[Float[Tensor, "*batch 4"], Float[Tensor, "*batch 4"]]:
        """The inverse of `frame`, without depth, and the log slope of `frame` there."""
        offset = ((frame[..., :2] - self.centres) / self.reach).clamp(-0.99, 0.99)
        pose = torch.cat([offset.atanh(), frame[..., 2:3] - self.log_scale, frame[..., 3:]], -1)
        return pose, torch.cat([(self.reach * (1 - offset**2)).log(), torch.zeros_like(offset)], -1)

    @torch.no_grad()
    def assign(
        self, position: Float[Tensor, "parents n 2"], weight: Float[Tensor, "parents n"]
    ) -> Int[Tensor, "parents n"]:
        """For each cell, the child that it takes in the matching of least squared distance.

        Positions are nudged up and left, so that a child on a border always falls the same way.
        """
        nudged = position - position.new_tensor([0.08, 0.16]) * self.reach
        distance = (self.centres.reshape(-1, 1, 2) - nudged[:, None]).square().sum(-1)
        costs = (distance * weight[:, None]).nan_to_num()
        if len(self) > _FEW:
            from scipy.optimize import linear_sum_assignment  # slow to import

            orders = [linear_sum_assignment(cost)[1].tolist() for cost in costs.cpu().numpy()]
            return torch.tensor(orders, device=position.device)
        return self.orders[costs[:, self.orders[0], self.orders].sum(-1).argmin(-1)]
