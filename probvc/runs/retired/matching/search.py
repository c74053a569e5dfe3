"""The top-down search: each likely node is glimpsed, and its children are picked from that glimpse."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, logsigmoid, pad

from probvc.config import RICHConfig
from probvc.nn.networks import shrink
from probvc.nn.rich.frames import compose, glimpse
from probvc.runs.retired.matching.proposals import Proposals, Proposer

_WORTH_A_LOOK = -3.0
_ABSENT = -10.0
_PROBABLE = 1.0  # in a crowd that is denser than any in training, no proposal is sure


class Candidates(NamedTuple):
    """The nodes of one level as proposed. Siblings lie side by side, in no particular order."""

    logit: Float[Tensor, "images nodes"]
    path_logit: Float[Tensor, "images nodes"]
    """The weakest logit on the way down to the node."""
    frame: Float[Tensor, "images nodes 4"]
    color: Float[Tensor, "images nodes 3"]
    crowded: Bool[Tensor, " images"]
    """Whether some parent has another child than its slots can hold."""

    @property
    def likely(self) -> Bool[Tensor, "images nodes"]:
        """The nodes that are worth the cost of a glimpse."""
        return self.path_logit > _WORTH_A_LOOK


class TopDownSearch(nn.Module):
    """Finds a tree with the levels of `config`."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.degrees = [level.degree for level in config.levels.values()]
        self.sizes = sizes = [level.size for level in config.levels.values()]
        # A few positions span each child's window. They are 4 pixels apart for parts, and 8 for anything larger.
        self.across = across = [4] * (len(sizes) - 1) + [config.proposals]
        windows = zip(across, [1, *sizes], sizes, strict=False)
        grids = [2 * min(max(round(count * above / size / 2), 4), 16) for count, above, size in windows]
        width, signed, image_size = config.width, bool(config.background), config.image_size
        strides = [8] * (len(sizes) - 1) + [4]
        proposers = (Proposer(width, grid, stride, signed) for grid, stride in zip(grids, strides, strict=True))
        self.proposers = cast(Sequence[Proposer], nn.ModuleList(proposers))
        whole = grids[0] * strides[0]
        self.resolution = min(image_size, whole if whole * sizes[-1] >= 12 else 2 * whole)
        """The proposers see no finer detail than an image of this side holds."""

    def forward(self, x: Float[Tensor, "images 3 _ _"], visible: Tensor | None) -> list[Candidates]:
        x = shrink(x if visible is None else _bridge(x, visible), self.resolution)
        sure = x.new_full((len(x), 1), torch.inf)
        levels = [Candidates(sure, sure, x.new_zeros(len(x), 1, 4), x.new_zeros(len(x), 1, 3), sure[:, 0] < 0)]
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
        found, support = self.proposers[level].pick(self.look(level, x, likely[0], windows), self.degrees[level] + 1)
        spare = (found.logit[:, -1] > _PROBABLE).to(x.dtype)
        crowded = x.new_zeros(len(x)).index_add_(0, likely[0], spare) > 0
        found, support = Proposals(*(field[:, :-1] for field in found)), support[:, :-1]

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
            strength = among_all(support, _ABSENT) + logsigmoid(above)
            logit = logit.masked_fill(_outclaimed(strength, frame, color, self.across[level]), _ABSENT)
        return Candidates(logit, torch.minimum(above, logit.detach()), frame, color, crowded)


@torch.no_grad()
def _outclaimed(strength: Tensor, frame: Tensor, color: Tensor, proposals: int) -> Bool[Tensor, "images nodes"]:
    """The proposals for a child that a stronger proposal, under this parent or another, claims too."""
    # Two of one colour must be farther apart, or each would take a piece of one part.
    reach = torch.where(torch.cdist(color, color) < 0.3, 0.65, 0.4) * 4 / proposals * frame[..., 2:3].exp()
    same = (frame[:, :, None, :2] - frame[:, None, :, :2]).norm(dim=-1) < torch.minimum(reach, reach.mT)
    beaten_by = same & (strength[:, None, :] > strength[:, :, None])
    return (beaten_by & ~beaten_by.any(-1)[:, None]).any(-1)  # a claim that is itself beaten does not count


def _bridge(x: Tensor, visible: Tensor, pixels: int = 4) -> Tensor:
    """Spread the visible colours a little into the hidden areas, so that a part cut in two is proposed as one."""
    known = torch.cat([x, visible], 1)
    for _ in range(pixels):
        nearby = avg_pool2d(known, 3, 1, 1)
        known = known.where(known[:, 3:] > 0, nearby / nearby[:, 3:].clamp(min=1e-6))
    return known[:, :3]
