"""What every encoder of a square model shares: the fit of the background, and poses under a sampled parent."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from probvc.distributions import Estimate
from probvc.guides.rich.evidence import NodeEvidence
from probvc.models.rich import ChildPrior, Level, RICHModel
from probvc.nn.rich.frames import relative, turns, wrap


def under_parent(level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
    """Restate where a node was seen in the image as a pose under its parent's *sampled* frame.

    The node so stays on its pixels wherever the parent's sample fell.
    """
    pose, log_slope = level.fixed_cells.unconstrain(relative(parent, seen.placement.loc[..., :4]))
    log_slope = log_slope + pad(parent[..., 2:3].expand(*parent.shape[:-1], 2), (0, 2))
    mean, deviation = prior.pose.mean[..., 3:4], prior.pose.stddev[..., 3:4]
    angle = _likeliest_angle(pose[..., 3:], seen.turn_scores, mean, deviation)
    loc = pad(pose[..., :3], (0, 2)) + pad(angle, (3, 1)) + pad(seen.placement.loc[..., 4:], (4, 0))
    return Estimate(loc, seen.placement.log_precision + 2 * pad(log_slope, (0, 1)))


@torch.no_grad()
def against_background(x: Tensor, visible: Tensor | None, model: RICHModel) -> tuple[Tensor, Estimate | None]:
    """The images less their backgrounds, on which parts of any colour stand out as if on black; and those latents."""
    if model.background is None:
        return x, None
    z, precision = model.background.fit(x, model.config.sigma, visible)
    contrast, precision = x - model.background(z, x.shape[-1]), precision + 1e-6
    # `z` has heard the prior already, and the ladder will apply it again.
    return contrast if visible is None else contrast * visible, Estimate(z * (1 + 1 / precision), precision.log())


def _likeliest_angle(angle: Tensor, turn_scores: Tensor | None, mean: Tensor, deviation: Tensor) -> Tensor:
    """Of the angles that look alike (a whole turn, or a quarter of one for a square), the nearest to the prior."""
    with torch.no_grad():
        options = wrap(angle - mean + (0 if turn_scores is None else turns(angle)))
        if turn_scores is not None:
            options = options.gather(-1, (turn_scores - 0.5 * (options / deviation) ** 2).argmax(-1, keepdim=True))
        shift = mean + options - angle
    return angle + shift
