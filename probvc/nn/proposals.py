"""Propose a child at every position of a glimpse, then pick the best few."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from probvc.nn.frames import lattice
from probvc.nn.networks import ConvEncoder

_STRIDE = 2 / ConvEncoder.GRID  # between neighbouring positions, in the glimpse's coordinates


class Proposals(NamedTuple):
    """Possible children of each glimpse, in the glimpse's own coordinates."""

    logit: Float[Tensor, "glimpses n"]
    position: Float[Tensor, "glimpses n 2"]
    log_scale: Float[Tensor, "glimpses n"]
    color: Float[Tensor, "glimpses n 3"]


class Proposer(nn.Module):
    """Reads a node's glimpse and says, at each position, whether one of its own children is near, and where."""

    anchors: Tensor

    def __init__(self, resolution: int, width: int) -> None:
        super().__init__()
        self.encoder = ConvEncoder(resolution, width)
        self.head = nn.Linear(width, 7)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("anchors", lattice(ConvEncoder.GRID, torch.empty(0)), persistent=False)

    def forward(self, glimpses: Float[Tensor, "glimpses 3 _ _"]) -> Proposals:
        out = self.head(self.encoder(glimpses).flatten(2).transpose(1, 2))
        return Proposals(
            logit=2 * out[..., 0] - 4,  # presence starts sparse
            position=self.anchors + _STRIDE * out[..., 1:3],
            log_scale=0.3 * out[..., 3],
            color=torch.sigmoid(2 * out[..., 4:]),
        )

    def loss(
        self,
        dense: Proposals,
        present: Bool[Tensor, "glimpses n"],
        position: Float[Tensor, "glimpses n 2"],
        looks: tuple[Float[Tensor, "glimpses n"], Float[Tensor, "glimpses n 3"]] | None = None,
    ) -> Tensor:
        """How badly `dense` finds the true children, and their `looks` (log scale, colour) if they are leaves.

        Every position near a child learns to report it.
        """
        distance = (self.anchors[:, None] - position[:, None]).norm(dim=-1)
        distance, nearest = distance.where(present[:, None], torch.inf).min(-1)
        child = torch.arange(len(nearest), device=nearest.device)[:, None], nearest
        # A ring between "near" and "far" has no target for presence, but still points at the child.
        near, far, pointing = distance < 0.85 * _STRIDE, distance > 1.1 * _STRIDE, distance < 1.35 * _STRIDE
        loss = binary_cross_entropy_with_logits(dense.logit, near.to(distance), reduction="none") * (near | far)
        loss = loss + 6 * (dense.position - position[child]).abs().sum(-1) * pointing
        if looks is not None:
            log_scale, color = (each[child] for each in looks)
            loss = loss + (3 * (dense.log_scale - log_scale).abs() + 2 * (dense.color - color).abs().sum(-1)) * near
        return loss.sum()


def pick(dense: Proposals, count: int) -> Proposals:
    """The `count` best proposals of each glimpse, where each pick suppresses those that point at the same child."""
    with torch.no_grad():
        rows = torch.arange(len(dense.logit), device=dense.logit.device)
        picks, penalties = [], []
        penalty = torch.zeros_like(dense.logit)
        for _ in range(count):
            best = (dense.logit - penalty).argmax(1)
            picks.append(best)
            penalties.append(penalty[rows, best])
            same_child = (dense.position - dense.position[rows, best, None]).norm(dim=-1) < 0.85 * _STRIDE
            penalty = penalty.masked_fill(same_child, 50)
    picked = Proposals(*(field[rows[:, None], torch.stack(picks, 1)] for field in dense))
    return picked._replace(logit=picked.logit - torch.stack(penalties, 1))
