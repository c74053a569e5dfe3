"""A tiled model's encoder: take the background away, look in every cell, and glimpse what is there."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, NodeEvidence
from probvc.guides.rich.glimpsing import GlimpsingEncoder
from probvc.machine import has_bfloat16
from probvc.models.rich import RICHModel
from probvc.nn.rich.detector import detector
from probvc.nn.rich.windows import Boxes


class PixelEncoder(GlimpsingEncoder):
    """Maps images of any shape, at the model's scale, to `Evidence`. The ELBO trains all of its weights."""

    _in_bfloat16 = False

    def __init__(self, config: RICHConfig) -> None:
        super().__init__(config, detector(config.width), 2 * config.width, channels=3)

    @contextmanager
    def quickly(self) -> Iterator[None]:
        """Within this context the convolutions alone run in bfloat16, on a CPU that has instructions for it."""
        before, self._in_bfloat16 = self._in_bfloat16, has_bfloat16(self.cell.weight.device)
        try:
            yield
        finally:
            self._in_bfloat16 = before

    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        """What each cell says about its node's presence and pose, and all of them about the scene."""
        with torch.autocast("cpu", torch.bfloat16) if self._in_bfloat16 else nullcontext():
            features = self.features(contrast.contiguous(memory_format=torch.channels_last))
        features, spread = features.flatten(2).mT.to(contrast.dtype), model.levels[0].pose_spread
        logit, pose, sharpness = self.cell(features).split([1, 5, 5], -1)
        placement = Estimate(spread * pose, 2 * ((1 + sharpness).clamp(-2, 4) - spread.log()))
        scene_what = self.scene_what(features)
        return Evidence(
            scene_what, [NodeEvidence((2 * logit[..., 0] - 0.5).clamp(-10, 14), placement)], contrast=contrast
        )

    def shown(self, model: RICHModel, planes: Tensor, boxes: Boxes) -> tuple[Tensor, Tensor]:
        return planes, model.patches.moments(planes)
