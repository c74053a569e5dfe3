"""What its children say about an inner node."""

from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.distributions import Estimate
from probvc.guides.rich.evidence import NodeEvidence, take
from probvc.guides.rich.tree.grouping import LayoutScorer, group, hidden_at
from probvc.guides.rich.tree.parts import ABSENT, UNSEEN
from probvc.models.rich import Composite, RICHModel
from probvc.nn.rich.frames import compose, relative
from probvc.nn.rich.holes import Share

_CERTAIN = 12.0  # log odds
_BONUS_WHILE_LEARNING = 1.5  # more than later, or layouts would learn chance neighbours


class Edges(NamedTuple):
    """From each parent to its cells."""

    child: Int[Tensor, "images parents cells"]
    pres_logit: Float[Tensor, "images parents cells"]
    """The evidence, to which the guide adds the layout's own log odds."""
    implied: Bool[Tensor, "images parents cells"]
    """Whether the cell's place is hidden, so that only the layout speaks of its child."""


class ParentHead(nn.Module):
    """Groups the nodes below `depth`. For each layout it learns how sure a parent's pose and box are, and a margin."""

    bonus = 0.5
    """As for `group`."""

    def __init__(self, depth: int, layouts: int) -> None:
        super().__init__()
        self.depth = depth
        self.sharpness = nn.Parameter(torch.zeros(layouts, 5 + 2))
        self.margin = nn.Parameter(torch.zeros(layouts, 2))

    def forward(
        self, model: RICHModel, nodes: NodeEvidence, most: int, learning: bool, holes: Share | None = None
    ) -> tuple[NodeEvidence, Edges]:
        scorer = LayoutScorer(model, self.depth, learning)
        children, layout, frame = group(scorer, nodes, most, _BONUS_WHILE_LEARNING if learning else self.bonus, holes)
        filled, children = children >= 0, children.clamp(min=0)
        logit, placement = take([nodes.pres_logit, nodes.placement.loc], children)

        # A parent is as sure as its surest child, which given the parent is certain.
        pres_logit, surest = logit.where(filled, ABSENT).max(2, keepdim=True)
        of_cells = logit.scatter(2, surest, _CERTAIN).where(filled, ABSENT) - scorer.pres_logit[layout]
        implied = torch.zeros_like(filled)
        if holes is not None:
            places = compose(frame[:, :, None], pad(scorer.place[layout], (0, 2)))[..., :2].contiguous()
            hidden = hidden_at(holes, torch.arange(len(frame), device=frame.device), torch.view_as_complex(places))
            implied = ~filled & (hidden > 0) & (filled.sum(2, keepdim=True) > 1)
            of_cells = hidden.log().where(implied, of_cells)
        edges = Edges(children, of_cells, implied)

        depth = (placement[..., 4] * filled).sum(2, keepdim=True) / filled.sum(2, keepdim=True).clamp(min=1)
        local = relative(frame[:, :, None], placement[..., :4].detach())
        reach = (local[..., :2].abs() + local[..., 2:3].exp()).where(filled[..., None], 0.1).amax(2)
        usual = frame.new_tensor([0.025 * scorer.half_side, 0.025 * scorer.half_side, 0.03, 0.06, 1.0, 0.1, 0.1])
        log_precision = 2 * (1.2 * (3 * self.sharpness[layout]).tanh() - usual.log())
        unboxed = (implied & (scorer.pres_logit[layout] > 0)).any(2, keepdim=True)  # its box must hold a hidden child
        types = cast(Composite, model.levels[self.depth].appearance).components
        parents = NodeEvidence(
            pres_logit[..., 0],
            placement=Estimate(torch.cat([frame, depth], -1), log_precision[..., :5]),
            what=Estimate(types.loc[layout], -2 * types.scale()[layout].log()),
            log_extent=Estimate(
                frame[..., 2:3] + reach.log() + self.margin[layout], log_precision[..., 5:].masked_fill(unboxed, UNSEEN)
            ),
        )
        return parents, edges
