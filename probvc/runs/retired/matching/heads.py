"""The networks that read the evidence for one node.

Each starts from a measurement, and adds corrections to it and to its precision, which the ELBO learns.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.distributions import Estimate
from probvc.guides.rich.evidence import NodeEvidence
from probvc.nn.networks import mlp
from probvc.nn.rich.templates import COLOR_MEAN, COLOR_SCALE
from probvc.runs.retired.matching.fitting import Fit
from probvc.runs.retired.matching.search import Candidates


class LeafHead(nn.Module):
    """A leaf's evidence, from its proposal and its fitted template."""

    proposal_precision: Tensor

    def __init__(self, what_dim: int, size: float) -> None:
        super().__init__()
        precision = torch.tensor([(8 / size) ** 2, (8 / size) ** 2, 50, 0.01])  # a 16th of its window, 15%, no angle
        self.register_buffer("proposal_precision", precision, persistent=False)
        self.sizes = [1, 5, 5, what_dim, what_dim, 1]
        self.net = mlp(10, 32, sum(self.sizes))

    def forward(self, proposed: Candidates, fit: Fit, behind: Tensor) -> NodeEvidence:
        """`fit.color` is a contrast with the colour `behind` each leaf."""
        measures = torch.stack([fit.gain, fit.misfit, fit.in_front.abs().sum(-1)], -1)
        features = torch.cat([0.2 * torch.cat([fit.frame_precision, measures], -1).asinh() - 1, fit.color], -1)
        belief, shift, sharpen, what_shift, what_sharpen, addr_sharpen = self.net(features).split(self.sizes, -1)

        precision = fit.frame_precision + self.proposal_precision
        frame = (fit.frame_precision * fit.frame + self.proposal_precision * proposed.frame) / precision

        what = torch.cat([(fit.color + behind - COLOR_MEAN) / COLOR_SCALE, fit.shape], -1)
        what_precision = torch.cat([COLOR_SCALE**2 * fit.color_precision.expand_as(fit.color), fit.shape_precision], -1)
        return NodeEvidence(
            pres_logit=_presence(proposed.logit, belief),
            placement=_corrected(pad(frame, (0, 1)), pad(precision, (0, 1), value=1), shift, sharpen),
            what=_corrected(what, what_precision + 0.01, what_shift, what_sharpen),
            addr_logits=fit.template_scores * addr_sharpen.clamp(-3, 3).exp(),
            turn_scores=0.3 * fit.turn_scores,  # tempered, since a learned template is never quite symmetric
        )


class InnerHead(nn.Module):
    """An inner node's evidence, from its proposal and the layout of its children."""

    precision: Tensor

    def __init__(self, layout_dim: int, what_dim: int, size: float) -> None:
        super().__init__()
        precision = torch.tensor([(50 / size) ** 2, (50 / size) ** 2, 1e3, 1e3, 1])
        self.register_buffer("precision", precision, persistent=False)
        self.sizes = [1, 5, 5, 2, 2, what_dim, what_dim]
        self.net = mlp(layout_dim, 128, sum(self.sizes))
        self.project = nn.Linear(layout_dim, what_dim)  # so that `what` tells layouts apart from the first step

    def forward(
        self, logit: Tensor, frame: Tensor, children: NodeEvidence, local: Tensor, layout: Tensor
    ) -> NodeEvidence:
        """`local` holds the children's frames within `frame`, and `layout` describes them cell by cell."""
        belief, shift, sharpen, box_shift, box_sharpen, what, what_sharpen = self.net(layout).split(self.sizes, -1)
        present = children.pres_logit.detach().sigmoid()[..., None]
        extent = ((local[..., :2].abs() + local[..., 2:3].exp()).detach() * present).amax(1) + 0.05
        # The pixels are the same wherever the centre lies, so the ELBO would let it wander. It is held to about
        # a pixel, so that every sample reports the node where its children are.
        sharpen = torch.cat([sharpen[:, :2].tanh(), sharpen[:, 2:]], -1)
        return NodeEvidence(
            pres_logit=torch.minimum(_presence(logit, belief), children.pres_logit.amax(1)),  # none is childless
            placement=_corrected(pad(frame, (0, 1)), self.precision, shift, sharpen),
            what=Estimate(self.project(layout) + what, (4 + 2 * what_sharpen).clamp(max=10)),
            log_extent=_corrected(extent.log() + frame[:, 2:3], frame.new_full((), 200), box_shift, box_sharpen),
        )


def _presence(logit: Tensor, belief: Tensor) -> Tensor:
    """The correction is bounded: unchecked, the ELBO would buy a duplicate part to patch any poor template."""
    return 2 * (logit + belief[..., 0].tanh())


def _corrected(loc: Tensor, precision: Tensor, shift: Tensor, sharpen: Tensor) -> Estimate:
    """Shifts are in standard deviations, so that a noisy gradient cannot undo a precise fit."""
    return Estimate(loc + 4 * (shift / 4).tanh() * precision.rsqrt(), precision.log() + sharpen.clamp(-8, 4))
