"""How the learned guide of format 2 found a tree's parts. Its weights are those of today's networks."""

import torch
from jaxtyping import Bool
from torch import Tensor

from probvc.distributions import Estimate
from probvc.guides.rich.evidence import NodeEvidence, take
from probvc.guides.rich.tree.colors import (
    Color,
    Pixels,
    Planes,
    Upright,
    centrality,
    length,
    look,
    middle_points,
    placed,
    salience,
)
from probvc.guides.rich.tree.orientation import orient
from probvc.guides.rich.tree.parts import ABSENT, PartNetworks, pose_precision, surest
from probvc.models.rich import RICHModel


class Format2Parts(PartNetworks):
    """A part takes the commonest colour in its middle, and its frame is not fitted to its template."""

    def find(self, planes: Planes, model: RICHModel, most: int, learning: bool) -> NodeEvidence:
        logit, frame = self.proposals(planes, model.config, 16 * most, learning)
        logit = logit.where(self._distinct(planes, frame, logit > ABSENT), ABSENT)
        logit, frame = take([logit, frame], surest(logit, 3 * most))
        no_rivals = torch.zeros_like(logit, dtype=torch.bool)
        frame, depth, sharpness = self.correct(planes, frame, self._color_in(planes, frame), no_rivals)
        logit = logit.where(self._distinct(planes, frame, logit > ABSENT), ABSENT)
        logit, frame, depth, sharpness = take([logit, frame, depth, sharpness], surest(logit, most))

        angle, turn_scores, addr_logits = orient(
            model, self.colors, planes, frame, color := self._color_in(planes, frame)
        )
        log_precision = pose_precision(sharpness, model.config.levels["part"].size)
        placement = Estimate(torch.cat([frame, angle, depth], -1), log_precision)
        return NodeEvidence(logit, placement, addr_logits=addr_logits, turn_scores=turn_scores, color=color[..., 0])

    def color_of(self, middle: Pixels, hue: Color) -> Color:
        return self.colors.color(middle)

    def _color_in(self, planes: Planes, frame: Upright) -> Color:
        return self.colors.color(look(planes, frame, middle_points(frame)))

    @torch.no_grad()
    def _distinct(self, planes: Planes, frame: Upright, found: Bool[Tensor, "images parts"]) -> Tensor:
        """Non-maximum suppression: whether a `found` part's middle shows something that none before it has claimed."""
        reach, middle = 0.75 * frame[..., 2].exp(), middle_points(frame)
        near = (torch.cdist(frame[..., :2], frame[..., :2]) < 1.5 * reach[:, None]) & found[:, None] & found[..., None]
        image, *pair = near.tril(-1).nonzero(as_tuple=True)
        number = found.flatten().cumsum(0).view_as(found) - 1  # from here on, the found parts stand in one row
        later, earlier = (number[image, each] for each in pair)
        pixels, frame, reach = look(planes, frame, middle)[found], frame[found], reach[found]

        color, weight = self.colors.color(pixels), salience(pixels)[:, 0]
        x, y = (placed(frame, middle).mT[later] - frame[earlier, :2, None]).unbind(1)
        claims = self.colors.same(color[earlier], pixels[later], slack=2)[:, 0]
        log_unclaimed = (1 - 0.99 * claims * (9 * (1 - (x**2 + y**2).sqrt() / reach[earlier, None])).sigmoid()).log()

        strength = length(color)[:, 0, 0]
        needed = (0.35 * weight.sum(1)).maximum(0.06 * strength * centrality(frame).sum())
        kept = visible = strength > 0.08
        for _ in range(6):  # one that is dropped claims nothing
            unclaimed = torch.zeros_like(weight).index_add_(0, later, log_unclaimed * kept[earlier, None]).exp()
            kept = visible & ((unclaimed * weight).sum(1) > needed)
        return found.masked_scatter(found, kept)
