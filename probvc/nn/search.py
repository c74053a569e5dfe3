"""The top-down search: each likely node is glimpsed, and its children are picked from that glimpse."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, logsigmoid, pad

from probvc.nn.frames import compose, glimpse
from probvc.nn.networks import ConvEncoder, shrink
from probvc.nn.proposals import Proposals, Proposer, pick

_WORTH_A_LOOK = -3.0
_ABSENT = -10.0


class Candidates(NamedTuple):
    """The nodes of one level as proposed. Siblings lie side by side, in no particular order."""

    logit: Float[Tensor, "images nodes"]
    path_logit: Float[Tensor, "images nodes"]
    """The weakest logit on the way down to the node."""
    frame: Float[Tensor, "images nodes 4"]
    color: Float[Tensor, "images nodes 3"]

    @property
    def likely(self) -> Bool[Tensor, "images nodes"]:
        """The nodes that are worth the cost of a glimpse."""
        return self.path_logit > _WORTH_A_LOOK


class TopDownSearch(nn.Module):
    """Finds a tree whose levels have these out-degrees, and windows of these sizes (as shares of the image)."""

    def __init__(self, degrees: Sequence[int], sizes: Sequence[float], image_size: int, width: int) -> None:
        super().__init__()
        self.degrees, self.sizes = degrees, sizes
        sides = [ConvEncoder.SCENE_RESOLUTION, *[ConvEncoder.GLIMPSE_RESOLUTION] * (len(degrees) - 1)]
        self.proposers = cast(Sequence[Proposer], nn.ModuleList(Proposer(side, width) for side in sides))
        finest = max(side / size for side, size in zip(sides, [1, *sizes[:-1]], strict=True))
        self.resolution = min(image_size, round(finest))
        """The proposers see no finer detail than an image of this side holds."""

    def forward(self, x: Float[Tensor, "images 3 _ _"], visible: Tensor | None) -> list[Candidates]:
        x = shrink(x if visible is None else _bridge(x, visible), self.resolution)
        sure = x.new_full((len(x), 1), torch.inf)
        levels = [Candidates(sure, sure, x.new_zeros(len(x), 1, 4), x.new_zeros(len(x), 1, 3))]
        for level in range(len(self.degrees)):
            levels.append(self._children(level, x, levels[-1]))
        return levels[1:]

    def look(self, level: int, x: Tensor, index: Int[Tensor, " n"], parents: Float[Tensor, "n 4"]) -> Proposals:
        """Dense proposals for `level`, from image `index[i]` seen through `parents[i]`; level 0 sees it whole."""
        proposer = self.proposers[level]
        return proposer(glimpse(x, index, parents, proposer.encoder.resolution)[0] if level else x)

    def _children(self, level: int, x: Tensor, parents: Candidates) -> Candidates:
        likely = parents.likely.nonzero(as_tuple=True)
        windows = parents.frame[likely].detach()
        found = pick(self.look(level, x, likely[0], windows), self.degrees[level])

        def among_all(values: Tensor, default: float = 0.0) -> Tensor:
            blank = x.new_full((*parents.logit.shape, *values.shape[1:]), default)
            return blank.index_put(likely, values).flatten(1, 2)

        position = among_all(compose(windows[:, None], pad(found.position, (0, 2)))[..., :2])
        measured = level == len(self.degrees) - 1  # an inner node keeps its level's usual size
        log_size = math.log(self.sizes[level]) + among_all(found.log_scale.clamp(-1, 1) * measured)
        frame = pad(torch.cat([position, log_size[..., None]], -1), (0, 1))
        logit, color = among_all(found.logit, _ABSENT), among_all(found.color)
        above = parents.path_logit.repeat_interleave(self.degrees[level], 1)
        if level:
            logit = logit.masked_fill(_outclaimed(logsigmoid(logit) + logsigmoid(above), frame, color), _ABSENT)
        return Candidates(logit, torch.minimum(above, logit.detach()), frame, color)


@torch.no_grad()
def _outclaimed(strength: Tensor, frame: Tensor, color: Tensor) -> Bool[Tensor, "images nodes"]:
    """The proposals for a child that a stronger proposal, under this parent or another, claims too."""
    # Two of one colour must be farther apart, or each would take a piece of one part.
    reach = torch.where(torch.cdist(color, color) < 0.3, 0.65, 0.4) * frame[..., 2:3].exp()
    same = (frame[:, :, None, :2] - frame[:, None, :, :2]).norm(dim=-1) < torch.minimum(reach, reach.mT)
    return (same & (strength[:, None, :] > strength[:, :, None])).any(-1)


def _bridge(x: Tensor, visible: Tensor, pixels: int = 4) -> Tensor:
    """Spread the visible colours a little into the hidden areas, so that a part cut in two is proposed as one."""
    known = torch.cat([x, visible], 1)
    for _ in range(pixels):
        nearby = avg_pool2d(known, 3, 1, 1)
        known = known.where(known[:, 3:] > 0, nearby / nearby[:, 3:].clamp(min=1e-6))
    return known[:, :3]
