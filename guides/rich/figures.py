"""The encoder of a model that observes a figure: pool the boxes that pixels name, judge each cell's, and glimpse it."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, NodeEvidence
from probvc.guides.rich.glimpsing import GlimpsingEncoder
from probvc.models.rich import RICHModel
from probvc.nn.rich.figures import PLANES, USUAL_LOG_HALF
from probvc.nn.rich.hough import pooled
from probvc.nn.rich.silhouettes import RADIANS, Silhouettes
from probvc.nn.rich.tiles import DISC, STRIDE, Tiles
from probvc.nn.rich.windows import Boxes

_REACHES = 1, 2, 4, 7  # pixels within which a peak is compared with the highest
_AGREEMENT = 0.5  # how far a pixel's place and log size may be from a node's, for it to look like the node's own


class FigureEncoder(GlimpsingEncoder):
    """Its first layer is a Hough transform, which has no weights. The ELBO trains the others."""

    def __init__(self, config: RICHConfig) -> None:
        width = config.width
        layers = nn.Conv2d(6 + len(_REACHES), width, 3, padding=1), nn.SiLU(), nn.Conv2d(width, width, 1), nn.SiLU()
        super().__init__(config, nn.Sequential(*layers), width, channels=1)

    def forward(self, x: Tensor, visible: Tensor | None, model: RICHModel) -> Evidence:
        return self.detect(x, model)._replace(contrast=x, pixels=x)

    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        """Each cell looks at its highest peak: how high it is for its box's size, and how high beside those near it."""
        tiles, sums = Tiles((contrast.shape[2], contrast.shape[3])), pooled(contrast[:, :PLANES])
        height, at = max_pool2d(sums[:, :1], STRIDE, return_indices=True)
        height, at = height.flatten(2) + 1e-3, at.flatten(2)
        centres = tiles.centres(contrast).T
        empty = pad(centres, (0, 0, 0, 2), value=USUAL_LOG_HALF)  # the box of a cell that no pixel names
        centre, log_half = ((sums[:, 1:].flatten(2).gather(2, at.expand(-1, 4, -1)) + 1e-3 * empty) / height).chunk(
            2, 1
        )
        lead = torch.cat([(height / (each + 1e-3)).log() for each in _highest_near(sums[:, 0], at)], 1).clamp(min=-2)
        fill = (height.log() - log_half.sum(1, keepdim=True)).clamp(min=-4)
        cues = [
            height.log1p() / 3,
            fill / 2,
            (centre - centres) / STRIDE,
            log_half - USUAL_LOG_HALF,
            (10 * lead).tanh(),
        ]
        features = self.features(torch.cat(cues, 1).unflatten(2, tiles.grid)).flatten(2).mT

        logit, nudge, sharpness = self.cell(features).split([1, 5, 5], -1)
        is_peak = (lead[:, 1] == 0) & (height[:, 0] > 0.5)
        pose = pad(tiles.poses(centre.mT, log_half.mT.exp() / DISC, torch.arange(len(tiles), device=at.device)), (0, 1))
        spread = model.levels[0].pose_spread
        placement = Estimate(pose + 0.2 * spread * nudge, 2 * ((2.5 + sharpness).clamp(-2, 5) - spread.log()))
        scene_what = self.scene_what(features)
        return Evidence(scene_what, [NodeEvidence((2 * logit[..., 0] + 10 * is_peak - 5).clamp(-10, 14), placement)])

    def shown(self, model: RICHModel, planes: Tensor, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """A node's outline, turned back so that its heavier end is to the right; its slant; and that turn."""
        patches, own = cast(Silhouettes, model.patches), self.own(model, planes, boxes)
        glance = pad(patches.moments(own.expand(-1, 3, -1, -1))[:, 3:], (3, 0))
        if not patches.turns:
            return 2 * own - 1, glance
        x, y = (own * patches.points).sum((2, 3)).unbind(1)
        return 2 * patches.turned(own, -(angle := y.atan2(x))) - 1, torch.column_stack([glance, angle / RADIANS])

    def own(self, model: RICHModel, planes: Tensor, boxes: Boxes) -> Tensor:
        """The cover of those pixels in nodes' boxes that agree with them."""
        cover, votes = planes[:, :1], planes[:, 1:PLANES]
        error = votes / (cover + 1e-3) - cast(Silhouettes, model.patches).votes(boxes).detach()
        return cover * (-0.5 * error.square().sum(1, keepdim=True) / _AGREEMENT**2).exp()


def _highest_near(heights: Tensor, at: Tensor) -> list[Tensor]:
    """For each of `_REACHES`, the highest of `heights` [n, H, W] within so many pixels of the places `at` [n, 1, k]."""
    far = max(_REACHES)
    around = pad(heights, [far] * 4).unfold(1, 2 * far + 1, 1).unfold(2, 2 * far + 1, 1)
    images = torch.arange(len(at), device=at.device)[:, None, None]
    around = around[images, at // heights.shape[2], at % heights.shape[2]]
    return [around[..., far - each : far + each + 1, far - each : far + each + 1].amax((-2, -1)) for each in _REACHES]
