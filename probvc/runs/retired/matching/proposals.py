"""Propose a child at every position of a glimpse, then pick the best few."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from probvc.nn.networks import ConvEncoder, lattice


class Proposals(NamedTuple):
    """Possible children of each glimpse, in the glimpse's own coordinates."""

    logit: Float[Tensor, "glimpses n"]
    position: Float[Tensor, "glimpses n 2"]
    log_scale: Float[Tensor, "glimpses n"]
    color: Float[Tensor, "glimpses n 3"]


class Proposer(nn.Module):
    """Reads a node's glimpse and says, at each position, whether one of its own children is near, and where."""

    anchors: Tensor

    def __init__(self, width: int, grid: int, stride: int, signed: bool) -> None:
        """Colours are `signed` if they are contrasts with a background."""
        super().__init__()
        self.encoder, self.signed = ConvEncoder(width, grid, stride), signed
        self.spacing = 2 / grid  # between neighbouring positions, in the glimpse's coordinates
        self.head = nn.Linear(width, 7)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("anchors", lattice(grid, torch.empty(0)), persistent=False)

    def forward(self, glimpses: Float[Tensor, "glimpses 3 _ _"]) -> Proposals:
        out = self.head(self.encoder(glimpses).flatten(2).transpose(1, 2))
        logit = 2 * out[..., 0] - 4  # presence starts sparse
        color = out[..., 4:].tanh() if self.signed else torch.sigmoid(2 * out[..., 4:])
        return Proposals(logit, self.anchors + self.spacing * out[..., 1:3], 0.3 * out[..., 3], color)

    def pick(self, dense: Proposals, count: int) -> tuple[Proposals, Float[Tensor, "glimpses count"]]:
        """The `count` best proposals of each glimpse, and their support. Each suppresses others of the same child.

        A position half way between two children is sure of a child and points between them. So the best proposal
        is the one with most support: the log of how many positions expect a child at the same spot.
        """
        with torch.no_grad():
            rows = torch.arange(len(dense.logit), device=dense.logit.device)
            apart = torch.cdist(dense.position, dense.position) / self.spacing
            votes = ((1 - 4 * apart * apart).clamp_(min=0) @ dense.logit.sigmoid()[..., None])[..., 0]
            support = logsigmoid(dense.logit) + (votes + 1).log()
            picks, penalties, penalty = [], [], torch.zeros_like(dense.logit)
            for _ in range(count):
                picks.append(best := (support - penalty).argmax(1))
                penalties.append(penalty[rows, best])
                penalty = penalty.masked_fill(apart[rows, best] < 0.85, 50)
        chosen, penalty = (rows[:, None], torch.stack(picks, 1)), torch.stack(penalties, 1)
        picked = Proposals(*(field[chosen] for field in dense))
        return picked._replace(logit=picked.logit - penalty), support[chosen] - penalty
